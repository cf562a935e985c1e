"""Agents space themselves evenly on the line between two landmarks."""

import math

import numpy as np

from marl_runtime.compiled import uniform
from marl_runtime.mpe.randomness import scatter
from marl_runtime.mpe.scenario import Landmark, Scenario
from marl_runtime.mpe.scenarios._placement import (
    make_agents,
    make_settings,
    observe,
    reward_placement,
    set_target,
)
from marl_runtime.mpe.world import World

LENGTH = 1.25
TURN = math.radians(5)


def reset(world: World) -> None:
    """The line is turned about its start until its end is inside the arena."""
    scatter(world, 1.0, 0.25)
    angle = uniform(world, 0.0, 2 * math.pi)
    while True:
        end = world.pos[world.num_agents] + LENGTH * complex(math.cos(angle), math.sin(angle))
        if abs(end.real) < 1.0 and abs(end.imag) < 1.0:
            world.pos[world.num_agents + 1] = end
            return
        angle += TURN


def reward(world: World, rewards: np.ndarray) -> bool:
    start, end = world.pos[world.num_agents], world.pos[world.num_agents + 1]
    for target in range(world.num_agents):
        set_target(world, target, start + (end - start) * (target / max(world.num_agents - 1, 1)))
    return reward_placement(world, rewards)


def make(N: int = 4, terminate_on_success: bool = False) -> Scenario:
    return Scenario(
        agents=make_agents(N, size=0.03),
        landmarks=[Landmark(size=0.02)] * 2,
        reset=reset,
        observe=observe,
        reward=reward,
        settings=make_settings(terminate_on_success),
    )
