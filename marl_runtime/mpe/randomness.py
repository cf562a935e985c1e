"""Random points, from the episode's own stream."""

from marl_runtime.compiled import uniform
from marl_runtime.mpe.world import World


def random_point(world: World, extent: float) -> complex:
    """Uniform in the square from -extent to extent."""
    return complex(uniform(world, -extent, extent), uniform(world, -extent, extent))


def scatter(world: World, agent_extent: float, landmark_extent: float) -> None:
    """Put every entity at a random point."""
    for entity in range(world.num_entities):
        extent = agent_extent if entity < world.num_agents else landmark_extent
        world.pos[entity] = random_point(world, extent)
