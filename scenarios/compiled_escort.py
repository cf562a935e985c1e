"""A compiled scenario with unlike agents: marl train scenarios/compiled_escort.py:make

A heavy truck must reach a site that it cannot see, past rocks. A quick drone sees the site, and can lead the
way or say one of four words.
"""

import numpy as np

from marl_runtime.mpe import (
    Agent,
    Landmark,
    Observation,
    Scenario,
    World,
    distance,
    put_all,
    put_vector,
    scatter,
    touching,
)

DRONE, TRUCK, SITE, FIRST_ROCK = range(4)
CRASH_COST = 0  # Its place in `settings`.


def reset(world: World) -> None:
    scatter(world, 1.0, 0.9)


def observe(world: World, agent: int, out: Observation) -> None:
    put_vector(out, world.vel[agent])
    put_vector(out, world.pos[DRONE] - world.pos[TRUCK])
    if agent == DRONE:
        put_vector(out, world.pos[SITE] - world.pos[TRUCK])
    else:
        put_all(out, world.message[DRONE])
        for rock in range(FIRST_ROCK, world.num_entities):
            put_vector(out, world.pos[rock] - world.pos[TRUCK])


def reward(world: World, rewards: np.ndarray) -> bool:
    rewards[DRONE] = rewards[TRUCK] = -distance(world, TRUCK, SITE)
    for rock in range(FIRST_ROCK, world.num_entities):
        if touching(world, TRUCK, rock):
            rewards[TRUCK] -= world.settings[CRASH_COST]
    return touching(world, TRUCK, SITE)


def make(num_rocks: int = 2, crash_cost: float = 1.0, max_cycles: int = 40) -> Scenario:
    return Scenario(
        agents=[
            Agent("drone", size=0.04, speaks=True, color=(0.2, 0.5, 0.9)),
            Agent("truck", size=0.1, mass=2.0, max_speed=0.8, collide=True, color=(0.9, 0.6, 0.1)),
        ],
        landmarks=[Landmark(color=(0.2, 0.7, 0.2)), *[Landmark(size=0.12, collide=True)] * num_rocks],
        reset=reset,
        observe=observe,
        reward=reward,
        words=4,
        settings=[crash_cost],
        max_cycles=max_cycles,
    )
