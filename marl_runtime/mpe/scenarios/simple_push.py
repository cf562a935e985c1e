"""An agent goes to its goal, and an adversary that must infer the goal pushes it away."""

import numpy as np

from marl_runtime.compiled import integer
from marl_runtime.mpe.randomness import scatter
from marl_runtime.mpe.scenario import FULL_SIGHT, Agent, Landmark, Scenario, Sight
from marl_runtime.mpe.sight import EMPTY, list_entities, narrow, put_offset, put_other_agents
from marl_runtime.mpe.world import Observation, World, distance, put, put_vector

ADVERSARY, AGENT, FIRST_LANDMARK = range(3)
GOAL = 0
LANDMARK_COLORS = np.array([[0.1, 0.9, 0.1], [0.1, 0.1, 0.9]])
AGENT_COLORS = np.array([[0.25, 0.75, 0.25], [0.25, 0.25, 0.75]])


def reset(world: World) -> None:
    world.memory[GOAL] = integer(world, 2)
    scatter(world, 1.0, 1.0)


def observe(world: World, agent: int, out: Observation) -> None:
    put_vector(out, world.vel[agent])
    if agent == AGENT:
        goal = int(world.memory[GOAL])
        put_vector(out, world.pos[FIRST_LANDMARK + goal] - world.pos[AGENT])
        for channel in range(3):
            put(out, AGENT_COLORS[goal, channel])
    count = list_entities(world, agent, FIRST_LANDMARK, FIRST_LANDMARK + 2)
    count = narrow(world, agent, count, world.sight.landmarks)
    for slot in range(count):
        put_offset(out, world, agent, world.slots[slot])
    if agent == AGENT:
        for slot in range(count):
            seen = world.slots[slot]
            for channel in range(3):
                put(out, 0.0 if seen == EMPTY else LANDMARK_COLORS[seen - FIRST_LANDMARK, channel])
    put_other_agents(out, world, agent)


def reward(world: World, rewards: np.ndarray) -> None:
    goal = FIRST_LANDMARK + int(world.memory[GOAL])
    miss = distance(world, AGENT, goal)
    rewards[AGENT] = -miss
    rewards[ADVERSARY] = miss - distance(world, ADVERSARY, goal)


def paint(memory: np.ndarray, colors: np.ndarray) -> None:
    colors[AGENT] = AGENT_COLORS[int(memory[GOAL])]


def make(sight: Sight = FULL_SIGHT) -> Scenario:
    return Scenario(
        agents=[Agent("adversary_0", collide=True, color=(0.75, 0.25, 0.25)), Agent("agent_0", collide=True)],
        landmarks=[Landmark(color=tuple(color)) for color in LANDMARK_COLORS],
        reset=reset,
        observe=observe,
        reward=reward,
        paint=paint,
        memory=1,
        sight=sight,
    )
