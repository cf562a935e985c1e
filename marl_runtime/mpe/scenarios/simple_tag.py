"""Slow adversaries chase faster prey among obstacles."""

import numpy as np

from marl_runtime.compiled.options import check_flag
from marl_runtime.mpe.options import check_count
from marl_runtime.mpe.scenario import FULL_SIGHT, Scenario, Sight
from marl_runtime.mpe.scenarios import _chase as chase
from marl_runtime.mpe.sight import list_entities, narrow, put_landmarks, put_offset
from marl_runtime.mpe.world import Observation, World, put_vector

ENDS_ON_SUCCESS = 1
CATCH = 10.0


def observe(world: World, agent: int, out: Observation) -> None:
    put_vector(out, world.vel[agent])
    put_vector(out, world.pos[agent])
    put_landmarks(out, world, agent)
    count = narrow(world, agent, list_entities(world, agent, 0, world.num_agents), world.sight.agents)
    for slot in range(count):
        put_offset(out, world, agent, world.slots[slot])
    chase.put_prey_velocities(out, world, agent, count)


def reward(world: World, rewards: np.ndarray) -> bool:
    first_prey = int(world.settings[chase.FIRST_PREY])
    total, all_caught = 0, True
    for agent in range(first_prey, world.num_agents):
        catches = chase.count_catches(world, agent)
        rewards[agent] = -CATCH * catches - chase.straying_cost(world, agent)
        total += catches
        all_caught &= catches > 0
    for agent in range(first_prey):
        rewards[agent] = CATCH * total
    return all_caught and world.settings[ENDS_ON_SUCCESS] > 0


def make(
    num_good: int = 1,
    num_adversaries: int = 3,
    num_obstacles: int = 2,
    terminate_on_success: bool = False,
    sight: Sight = FULL_SIGHT,
) -> Scenario:
    adversaries = range(check_count("num_adversaries", num_adversaries, 0))
    good = range(check_count("num_good", num_good, 0))
    return Scenario(
        agents=[
            *(chase.adversary(f"adversary_{index}") for index in adversaries),
            *(chase.prey(f"agent_{index}") for index in good),
        ],
        landmarks=[chase.OBSTACLE] * check_count("num_obstacles", num_obstacles, 0),
        reset=chase.reset,
        observe=observe,
        reward=reward,
        settings=(num_adversaries, check_flag("terminate_on_success", terminate_on_success)),
        sight=sight,
    )
