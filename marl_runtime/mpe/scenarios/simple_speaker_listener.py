"""A speaker that cannot move knows the goal; a listener that cannot speak must reach it."""

from dataclasses import replace

import numpy as np

from marl_runtime.compiled import integer
from marl_runtime.mpe.options import check_fixed_count
from marl_runtime.mpe.randomness import scatter
from marl_runtime.mpe.scenario import Agent, Landmark, Scenario
from marl_runtime.mpe.world import Observation, World, put, put_vector, squared_length

SPEAKER, LISTENER, FIRST_LANDMARK = range(3)
GOAL = 0
COLORS = np.array([[0.65, 0.15, 0.15], [0.15, 0.65, 0.15], [0.15, 0.15, 0.65]])


def reset(world: World) -> None:
    world.memory[GOAL] = integer(world, 3)
    scatter(world, 1.0, 1.0)


def observe(world: World, agent: int, out: Observation) -> None:
    if agent == SPEAKER:
        for channel in range(3):
            put(out, COLORS[int(world.memory[GOAL]), channel])
        return
    put_vector(out, world.vel[LISTENER])
    for landmark in range(3):
        put_vector(out, world.pos[FIRST_LANDMARK + landmark] - world.pos[LISTENER])
    for word in range(3):
        put(out, world.message[SPEAKER, word])


def reward(world: World, rewards: np.ndarray) -> None:
    goal = FIRST_LANDMARK + int(world.memory[GOAL])
    rewards[SPEAKER] = rewards[LISTENER] = -squared_length(world.pos[LISTENER] - world.pos[goal])


def paint(memory: np.ndarray, colors: np.ndarray) -> None:
    colors[LISTENER] = COLORS[int(memory[GOAL])] + 0.3


def make() -> Scenario:
    return Scenario(
        agents=[Agent("speaker_0", size=0.075, movable=False, speaks=True), Agent("listener_0", size=0.075)],
        landmarks=[Landmark(size=0.04, color=tuple(color)) for color in COLORS],
        reset=reset,
        observe=observe,
        reward=reward,
        paint=paint,
        words=3,
        memory=1,
    )


def make_original(num_agents: int = 2, num_landmarks: int = 3) -> Scenario:
    check_fixed_count("num_agents", num_agents, 2)
    check_fixed_count("num_landmarks", num_landmarks, 3)
    return replace(make(), original_rules=True)
