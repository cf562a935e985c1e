"""Collectors pick up treasures and bring each to the deposit of its kind.

Entities are collectors, then deposits, then treasures. `memory[entity]` is the kind that a collector holds,
a deposit takes or a treasure is, and NOTHING for empty hands or a treasure that has just been picked up.
"""

import math
from functools import partial

import numpy as np

from marl_runtime.compiled import integer
from marl_runtime.envs.validation import check_whole_number
from marl_runtime.mpe.options import check_count
from marl_runtime.mpe.randomness import random_point
from marl_runtime.mpe.scenario import FULL_SIGHT, Agent, Landmark, Scenario, Sight
from marl_runtime.mpe.sight import EMPTY, list_entities, narrow, put_offset
from marl_runtime.mpe.world import (
    Observation,
    World,
    distance,
    put_one_hot,
    put_vector,
    squared_length,
    touching,
)

COLLECTORS, KINDS = range(2)
NOTHING = -1.0
PRIZE = BUMP_COST = 5.0
FAR_AWAY = -999 - 999j
COLORS = np.array(
    [
        [0.2, 0.4, 0.8],
        [0.95, 0.55, 0.0],
        [0.15, 0.65, 0.15],
        [0.85, 0.15, 0.15],
        [0.6, 0.4, 0.75],
        [0.55, 0.35, 0.3],
    ]
)


def reset(world: World) -> None:
    collectors = int(world.settings[COLLECTORS])
    for agent in range(world.num_agents):
        world.pos[agent] = random_point(world, 1.0)
        world.memory[agent] = NOTHING if agent < collectors else agent - collectors
    for treasure in range(world.num_agents, world.num_entities):
        spawn(world, treasure)


def spawn(world: World, treasure: int) -> None:
    world.memory[treasure] = integer(world, int(world.settings[KINDS]))
    world.pos[treasure] = random_point(world, 0.95)


def observe(world: World, agent: int, out: Observation) -> None:
    collectors, kinds = int(world.settings[COLLECTORS]), int(world.settings[KINDS])
    put_vector(out, world.pos[agent])
    put_vector(out, world.vel[agent])
    if agent < collectors:
        put_one_hot(out, world.memory[agent], kinds)
    for slot in range(look(world, agent, 0, world.num_agents, world.sight.agents)):
        seen = world.slots[slot]
        put_offset(out, world, agent, seen)
        put_vector(out, 0j if seen == EMPTY else world.vel[seen])
        kind = NOTHING if seen == EMPTY else world.memory[seen]
        put_one_hot(out, NOTHING if seen < collectors else kind, kinds)
        put_one_hot(out, kind if seen < collectors else NOTHING, kinds)
    for slot in range(look(world, agent, world.num_agents, world.num_entities, world.sight.landmarks)):
        seen = world.slots[slot]
        put_offset(out, world, agent, seen)
        put_one_hot(out, NOTHING if seen == EMPTY else world.memory[seen], kinds)


def look(world: World, agent: int, first: int, stop: int, cap: int) -> int:
    """Here compact slots are sorted by distance even when nothing limits sight."""
    count = list_entities(world, agent, first, stop)
    if first == world.num_agents:
        for slot in range(count):
            if world.memory[first + slot] == NOTHING:
                world.slots[slot] = EMPTY
    return narrow(world, agent, count, cap if cap > 0 or world.sight.masked else count)


def reward(world: World, rewards: np.ndarray) -> None:
    collectors = int(world.settings[COLLECTORS])
    prizes = PRIZE * hand_over(world, collectors)
    centre = 0j
    for agent in range(collectors):
        centre += world.pos[agent] * (1 / collectors)
        rewards[agent] = prizes - 0.1 * way_to_go(world, agent, collectors)
        for other in range(agent):
            bump = BUMP_COST * touching(world, agent, other)
            rewards[agent] -= bump
            rewards[other] -= bump
    for deposit in range(collectors, world.num_agents):
        nearest = math.inf
        for agent in range(collectors):
            if world.memory[agent] == world.memory[deposit]:
                nearest = min(nearest, squared_length(world.pos[agent] - world.pos[deposit]))
        if nearest == math.inf:
            nearest = squared_length(centre - world.pos[deposit])
        rewards[deposit] = prizes - 0.1 * math.sqrt(nearest)


def hand_over(world: World, collectors: int) -> int:
    """Pick up, respawn and deposit; returns the number of pick-ups and deposits."""
    count = 0
    for treasure in range(world.num_agents, world.num_entities):
        if world.memory[treasure] == NOTHING:
            spawn(world, treasure)
            continue
        for agent in range(collectors):
            if touching(world, agent, treasure) and world.memory[agent] == NOTHING:
                world.memory[agent], world.memory[treasure] = world.memory[treasure], NOTHING
                world.pos[treasure] = FAR_AWAY
                count += 1
                break
    for agent in range(collectors):
        if world.memory[agent] != NOTHING and touching(world, agent, collectors + int(world.memory[agent])):
            world.memory[agent] = NOTHING
            count += 1
    return count


def way_to_go(world: World, agent: int, collectors: int) -> float:
    if world.memory[agent] != NOTHING:
        return distance(world, agent, collectors + int(world.memory[agent]))
    nearest = math.inf
    for treasure in range(world.num_agents, world.num_entities):
        if world.memory[treasure] != NOTHING:
            nearest = min(nearest, squared_length(world.pos[agent] - world.pos[treasure]))
    return 0.0 if nearest == math.inf else math.sqrt(nearest)


def paint(num_agents: int, memory: np.ndarray, colors: np.ndarray) -> None:
    colors[num_agents:] = np.nan
    colors[memory != NOTHING] = COLORS[memory[memory != NOTHING].astype(int)]


def make(
    num_collectors: int = 6, num_deposits: int = 2, num_treasures: int = 6, sight: Sight = FULL_SIGHT
) -> Scenario:
    agent = partial(Agent, force=1.5, max_speed=1.0, color=(0.85, 0.85, 0.85))
    deposits = range(check_whole_number("num_deposits", num_deposits, 1, len(COLORS)))
    agents = [
        *(agent(f"collector_{index}") for index in range(check_count("num_collectors", num_collectors))),
        *(agent(f"deposit_{index}", size=0.075, mass=2.25) for index in deposits),
    ]
    treasures = [Landmark(size=0.025)] * check_count("num_treasures", num_treasures)
    return Scenario(
        agents=agents,
        landmarks=treasures,
        reset=reset,
        observe=observe,
        reward=reward,
        paint=partial(paint, len(agents)),
        memory=len(agents) + len(treasures),
        settings=(num_collectors, num_deposits),
        sight=sight,
    )
