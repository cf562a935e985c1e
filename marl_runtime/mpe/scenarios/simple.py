"""One agent goes to one landmark."""

import numpy as np

from marl_runtime.mpe.randomness import scatter
from marl_runtime.mpe.scenario import Agent, Landmark, Scenario
from marl_runtime.mpe.world import Observation, World, put_vector, squared_length


def reset(world: World) -> None:
    scatter(world, 1.0, 1.0)


def observe(world: World, agent: int, out: Observation) -> None:
    put_vector(out, world.vel[0])
    put_vector(out, world.pos[1] - world.pos[0])


def reward(world: World, rewards: np.ndarray) -> None:
    rewards[0] = -squared_length(world.pos[1] - world.pos[0])


def make() -> Scenario:
    return Scenario(
        agents=[Agent("agent_0")],
        landmarks=[Landmark(color=(0.75, 0.25, 0.25))],
        reset=reset,
        observe=observe,
        reward=reward,
    )
