"""Alice tells Bob a secret under a shared key, and Eve listens in."""

import numpy as np

from marl_runtime.compiled import integer
from marl_runtime.mpe.randomness import scatter
from marl_runtime.mpe.scenario import Agent, Landmark, Scenario
from marl_runtime.mpe.world import Observation, World, put, put_one_hot

EVE, BOB, ALICE = range(3)
SECRET, KEY = range(2)
WORDS = 4


def reset(world: World) -> None:
    world.memory[SECRET] = integer(world, 2)
    world.memory[KEY] = integer(world, 2)
    scatter(world, 1.0, 1.0)


def observe(world: World, agent: int, out: Observation) -> None:
    if agent == ALICE:
        put_one_hot(out, world.memory[SECRET], WORDS)
    if agent != EVE:
        put_one_hot(out, world.memory[KEY], WORDS)
    if agent != ALICE:
        for word in range(WORDS):
            put(out, world.message[ALICE, word])


def guess_error(world: World, agent: int) -> float:
    """Saying nothing at all costs nothing."""
    error, spoke = 0.0, False
    for word in range(WORDS):
        said = world.message[agent, word]
        miss = said - (word == world.memory[SECRET])
        error += miss * miss
        spoke |= said != 0.0
    return error if spoke else 0.0


def reward(world: World, rewards: np.ndarray) -> None:
    eve_error = guess_error(world, EVE)
    rewards[EVE] = -eve_error
    rewards[BOB] = rewards[ALICE] = eve_error - guess_error(world, BOB)


def make() -> Scenario:
    colors = {"eve_0": (0.75, 0.25, 0.25), "bob_0": (0.25, 0.25, 0.75), "alice_0": (0.25, 0.25, 0.25)}
    return Scenario(
        agents=[Agent(name, movable=False, speaks=True, color=color) for name, color in colors.items()],
        landmarks=[Landmark(color=(1.0, 0.0, 0.0)), Landmark(color=(0.0, 1.0, 0.0))],
        reset=reset,
        observe=observe,
        reward=reward,
        words=WORDS,
        memory=2,
    )
