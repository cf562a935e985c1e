"""Each of two agents knows the other's goal, and must say it."""

import math
from dataclasses import replace

import numpy as np

from marl_runtime.compiled import integer
from marl_runtime.compiled.options import check_number
from marl_runtime.mpe.options import check_fixed_count
from marl_runtime.mpe.randomness import scatter
from marl_runtime.mpe.scenario import Agent, Landmark, Scenario
from marl_runtime.mpe.world import Observation, World, put, put_vector, squared_length

FIRST_LANDMARK, WORDS = 2, 10
LOCAL_RATIO, LANDMARK_EXTENT, SQUARED = range(3)
COLORS = np.array([[0.75, 0.25, 0.25], [0.25, 0.75, 0.25], [0.25, 0.25, 0.75]])


def reset(world: World) -> None:
    """`memory[agent]` is the landmark that it wants the other agent to reach."""
    for agent in range(2):
        world.memory[agent] = integer(world, 3)
    scatter(world, 1.0, world.settings[LANDMARK_EXTENT])


def observe(world: World, agent: int, out: Observation) -> None:
    put_vector(out, world.vel[agent])
    for landmark in range(3):
        put_vector(out, world.pos[FIRST_LANDMARK + landmark] - world.pos[agent])
    for channel in range(3):
        put(out, COLORS[int(world.memory[agent]), channel])
    for word in range(WORDS):
        put(out, world.message[1 - agent, word])


def reward(world: World, rewards: np.ndarray) -> None:
    local_ratio = world.settings[LOCAL_RATIO]
    for agent in range(2):
        miss = squared_length(world.pos[1 - agent] - world.pos[FIRST_LANDMARK + int(world.memory[agent])])
        if not world.settings[SQUARED]:
            miss = math.sqrt(miss)
        rewards[agent] -= miss * (1 + local_ratio) / 2
        rewards[1 - agent] -= miss * (1 - local_ratio) / 2


def paint(memory: np.ndarray, colors: np.ndarray) -> None:
    colors[:2] = COLORS[memory[::-1].astype(int)]


def make(local_ratio: float = 0.5) -> Scenario:
    return Scenario(
        agents=[Agent(f"agent_{index}", speaks=True) for index in range(2)],
        landmarks=[Landmark(color=tuple(color)) for color in COLORS],
        reset=reset,
        observe=observe,
        reward=reward,
        paint=paint,
        words=WORDS,
        memory=2,
        settings=(check_number("local_ratio", local_ratio, 0.0, 1.0), 1.0, False),
    )


def make_original(num_agents: int = 2, num_landmarks: int = 3) -> Scenario:
    check_fixed_count("num_agents", num_agents, 2)
    check_fixed_count("num_landmarks", num_landmarks, 3)
    return replace(make(), settings=(1.0, 0.8, True), original_rules=True)
