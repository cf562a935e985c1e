"""Random numbers for compiled code: a SplitMix64 stream for each episode of each env."""

import numpy as np

from marl_runtime.mpe.world import World

_STRIDE = np.uint64(0x9E3779B97F4A7C15)


def episode_stream(key: np.ndarray, env: int, episode: int) -> np.uint64:
    """Where that episode's stream starts. `key` is two words drawn from the seed's SeedSequence."""
    of_env = _mix(key[0] + np.uint64(env) * _STRIDE)
    return _mix((of_env ^ key[1]) + np.uint64(episode) * _STRIDE)


def uniform(world: World, low: float, high: float) -> float:
    world.stream[0] += _STRIDE
    return low + (high - low) * (np.int64(_mix(world.stream[0]) >> np.uint64(11)) * 2.0**-53)


def integer(world: World, count: int) -> int:
    """One of range(count)."""
    return int(uniform(world, 0.0, float(count)))


def random_point(world: World, extent: float) -> complex:
    """Uniform in the square from -extent to extent."""
    return complex(uniform(world, -extent, extent), uniform(world, -extent, extent))


def scatter(world: World, agent_extent: float, landmark_extent: float) -> None:
    """Put every entity at a random point."""
    for entity in range(world.num_entities):
        extent = agent_extent if entity < world.num_agents else landmark_extent
        world.pos[entity] = random_point(world, extent)


def _mix(bits: np.uint64) -> np.uint64:
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return bits ^ (bits >> np.uint64(31))
