"""Agents space themselves evenly on a circle around a landmark."""

import math

import numpy as np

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

RADIUS = 0.5


def reset(world: World) -> None:
    scatter(world, 1.0, 0.5)


def reward(world: World, rewards: np.ndarray) -> bool:
    """The circle's first target lies at the least of the agents' angles."""
    centre, first_angle = world.pos[world.num_agents], math.inf
    for agent in range(world.num_agents):
        offset = world.pos[agent] - centre
        angle = math.atan2(offset.imag, offset.real)
        first_angle = min(first_angle, angle + 2 * math.pi * (angle < 0))
    for target in range(world.num_agents):
        angle = first_angle + target * 2 * math.pi / world.num_agents
        set_target(world, target, centre + RADIUS * complex(math.cos(angle), math.sin(angle)))
    return reward_placement(world, rewards)


def make(N: int = 4, terminate_on_success: bool = False) -> Scenario:
    return Scenario(
        agents=make_agents(N, size=0.05),
        landmarks=[Landmark(size=0.03)],
        reset=reset,
        observe=observe,
        reward=reward,
        settings=make_settings(terminate_on_success),
    )
