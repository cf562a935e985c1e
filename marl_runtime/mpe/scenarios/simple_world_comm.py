"""Tag with food, forests that hide whoever is inside, and a leader that sees all and can speak."""

import numpy as np

from marl_runtime.mpe.options import check_count
from marl_runtime.mpe.scenario import FULL_SIGHT, Landmark, Scenario, Sight
from marl_runtime.mpe.scenarios import _chase as chase
from marl_runtime.mpe.sight import EMPTY, is_sorted, list_entities, narrow, put_offset
from marl_runtime.mpe.world import (
    Observation,
    World,
    nearest_distance,
    put,
    put_one_hot,
    put_vector,
    touching,
)

LEADER = 0
FIRST_FOOD, FIRST_FOREST = 1, 2
WORDS = 4
CATCH = 5.0
FOOD = Landmark(size=0.03, color=(0.15, 0.15, 0.65))
FOREST = Landmark(size=0.3, color=(0.6, 0.9, 0.6))
COLORS = np.array([chase.OBSTACLE.color, FOOD.color, FOREST.color])


def reset(world: World) -> None:
    chase.reset(world)
    count_forests(world)


def count_forests(world: World) -> None:
    """`memory[agent]` is the number of forests that it is in."""
    for agent in range(world.num_agents):
        inside = 0
        for forest in range(int(world.settings[FIRST_FOREST]), world.num_entities):
            inside += touching(world, agent, forest)
        world.memory[agent] = inside


def can_see(world: World, agent: int, other: int) -> bool:
    if world.memory[agent] == 0:
        return world.memory[other] == 0
    together = False
    for forest in range(int(world.settings[FIRST_FOREST]), world.num_entities):
        together |= touching(world, agent, forest) & touching(world, other, forest)
    return together


def observe(world: World, agent: int, out: Observation) -> None:
    put_vector(out, world.vel[agent])
    put_vector(out, world.pos[agent])
    put_scenery(out, world, agent)
    count = put_visible_agents(out, world, agent)
    is_adversary = agent < world.settings[chase.FIRST_PREY]
    if is_adversary:
        chase.put_prey_velocities(out, world, agent, count)
    for forest in range(int(world.settings[FIRST_FOREST]), world.num_entities):
        put(out, 2.0 * touching(world, agent, forest) - 1.0)
    if is_adversary:
        for word in range(WORDS):
            put(out, world.message[LEADER, word])
    else:
        chase.put_prey_velocities(out, world, agent, count)


def put_scenery(out: Observation, world: World, agent: int) -> None:
    count = list_entities(world, agent, world.num_agents, world.num_entities)
    count = narrow(world, agent, count, world.sight.landmarks)
    for slot in range(count):
        put_offset(out, world, agent, world.slots[slot])
    if is_sorted(world, world.sight.landmarks):
        for slot in range(count):
            seen = world.slots[slot]
            kind = int(seen >= world.settings[FIRST_FOOD]) + int(seen >= world.settings[FIRST_FOREST])
            for channel in range(3):
                put(out, 0.0 if seen == EMPTY else COLORS[kind, channel])


def put_visible_agents(out: Observation, world: World, agent: int) -> int:
    count = list_entities(world, agent, 0, world.num_agents)
    if agent != LEADER:
        for slot in range(count):
            world.slots[slot] = world.slots[slot] if can_see(world, agent, world.slots[slot]) else EMPTY
    count = narrow(world, agent, count, world.sight.agents)
    for slot in range(count):
        put_offset(out, world, agent, world.slots[slot])
    if is_sorted(world, world.sight.agents):
        for slot in range(count):
            seen = world.slots[slot]
            role = int(seen < world.settings[chase.FIRST_PREY]) + int(seen == LEADER)
            put_one_hot(out, float(EMPTY if seen == EMPTY else role), 3)
    return count


def reward(world: World, rewards: np.ndarray) -> None:
    count_forests(world)
    first_prey = int(world.settings[chase.FIRST_PREY])
    first_food, first_forest = int(world.settings[FIRST_FOOD]), int(world.settings[FIRST_FOREST])
    total = 0
    for agent in range(first_prey, world.num_agents):
        catches = chase.count_catches(world, agent)
        total += catches
        rewards[agent] = -CATCH * catches - 2 * chase.straying_cost(world, agent)
        rewards[agent] -= 0.05 * nearest_distance(world, agent, first_food, first_forest)
        for food in range(first_food, first_forest):
            rewards[agent] += 2.0 * touching(world, agent, food)
    for agent in range(first_prey):
        rewards[agent] = CATCH * total - 0.1 * nearest_distance(world, agent, first_prey, world.num_agents)


def make(
    num_good: int = 2,
    num_adversaries: int = 4,
    num_obstacles: int = 1,
    num_food: int = 2,
    num_forests: int = 2,
    sight: Sight = FULL_SIGHT,
) -> Scenario:
    followers = range(check_count("num_adversaries", num_adversaries) - 1)
    agents = [
        chase.adversary("leadadversary_0", speaks=True, color=(0.65, 0.15, 0.15)),
        *(chase.adversary(f"adversary_{index}") for index in followers),
        *(chase.prey(f"agent_{index}", size=0.045) for index in range(check_count("num_good", num_good))),
    ]
    obstacles = [chase.OBSTACLE] * check_count("num_obstacles", num_obstacles, 0)
    food = [FOOD] * check_count("num_food", num_food)
    first_food = len(agents) + len(obstacles)
    return Scenario(
        agents=agents,
        landmarks=obstacles + food + [FOREST] * check_count("num_forests", num_forests, 0),
        reset=reset,
        observe=observe,
        reward=reward,
        words=WORDS,
        memory=len(agents),
        settings=(num_adversaries, first_food, first_food + len(food)),
        sight=sight,
    )
