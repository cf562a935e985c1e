"""A team that knows the goal must reach it without giving it away to an adversary."""

import numpy as np

from marl_runtime.compiled import integer
from marl_runtime.mpe.options import check_count
from marl_runtime.mpe.randomness import scatter
from marl_runtime.mpe.scenario import FULL_SIGHT, Agent, Landmark, Scenario, Sight
from marl_runtime.mpe.sight import put_landmarks, put_other_agents
from marl_runtime.mpe.world import Observation, World, distance, nearest_distance, put_vector

ADVERSARY = 0
GOAL = 0


def reset(world: World) -> None:
    world.memory[GOAL] = world.num_agents + integer(world, world.num_entities - world.num_agents)
    scatter(world, 1.0, 1.0)


def observe(world: World, agent: int, out: Observation) -> None:
    if agent != ADVERSARY:
        put_vector(out, world.pos[int(world.memory[GOAL])] - world.pos[agent])
    put_landmarks(out, world, agent)
    put_other_agents(out, world, agent)


def reward(world: World, rewards: np.ndarray) -> None:
    goal = int(world.memory[GOAL])
    adversary_miss = distance(world, ADVERSARY, goal)
    team_miss = nearest_distance(world, goal, 1, world.num_agents)
    rewards[ADVERSARY] = -adversary_miss
    for agent in range(1, world.num_agents):
        rewards[agent] = adversary_miss - team_miss


def paint(memory: np.ndarray, colors: np.ndarray) -> None:
    colors[int(memory[GOAL])] = (0.15, 0.65, 0.15)


def make(N: int = 2, sight: Sight = FULL_SIGHT) -> Scenario:
    team = [
        Agent(f"agent_{index}", size=0.15, color=(0.35, 0.35, 0.85)) for index in range(check_count("N", N))
    ]
    return Scenario(
        agents=[Agent("adversary_0", size=0.15, color=(0.85, 0.35, 0.35)), *team],
        landmarks=[Landmark(size=0.08, color=(0.15, 0.15, 0.15))] * N,
        reset=reset,
        observe=observe,
        reward=reward,
        paint=paint,
        memory=1,
        sight=sight,
    )
