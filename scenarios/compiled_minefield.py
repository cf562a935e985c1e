"""minefield.py, compiled. Train with: marl train scenarios/compiled_minefield.py:make

Compare the two with: marl check scenarios/compiled_minefield.py:make --against scenarios/minefield.py:make
"""

import numpy as np
from gymnasium import spaces

from marl_runtime.compiled import Game, GridPicture, integer, uniform

LANES = 3
DRONE = 0  # The rovers are agents 1, 2 and so on.
NONE = -1


def reset(world):
    world.wind = uniform(world, -1, 1)
    # The first row is clear, since no signal has been sent yet.
    for row in range(1, len(world.mines)):
        world.mines[row] = integer(world, LANES)


def step(world, actions, rewards):
    rovers, survivors = world.num_agents - 1, 0
    for rover in range(1, world.num_agents):
        if world.alive[rover]:
            world.lanes[rover] = actions[rover, 0]
            world.alive[rover] = world.lanes[rover] != world.mines[world.steps - 1]
            rewards[rover] = world.alive[rover]
            survivors += world.alive[rover]
    world.signal = NONE
    if world.alive[DRONE]:
        world.signal, lean = actions[DRONE, 0], actions[DRONE, 1]
        blown_away = abs(world.wind) > 0.7 and lean != (world.wind > 0)
        world.alive[DRONE] = survivors > 0 and not blown_away
        rewards[DRONE] = survivors / rovers
    world.wind = uniform(world, -1, 1)
    world.survivors = survivors


def observe(world, agent, out):
    if agent == DRONE:
        out[0], out[1] = world.mines[world.steps + 1], world.wind
    elif world.signal != NONE:
        out[world.signal] = 1


def render(world):
    rows = len(world.mines) - 1
    picture = GridPicture(rows, LANES)
    for row in range(1, rows - 1):
        picture.disc(rows - 2 - row, world.mines[row], (200, 60, 60))
    for lane in world.lanes[1:][world.alive[1:]]:
        picture.square(rows - 1 - world.steps, lane, (40, 90, 200), size=0.8)
    return picture.pixels


def copy_from(world, env):
    world.wind = env.wind
    world.signal = NONE if env.signal is None else env.signal
    world.mines[1:] = env.mines[1:]


def make(rovers=2, rows=10):
    names = [f"rover_{index}" for index in range(rovers)]
    sight = spaces.Dict({"mine": spaces.Discrete(LANES), "wind": spaces.Box(-1, 1, (1,))})
    signal_and_lean = spaces.MultiDiscrete([LANES, 2])
    return Game(
        observation_spaces={"drone": sight} | dict.fromkeys(names, spaces.Box(0, 1, (LANES,))),
        action_spaces={"drone": signal_and_lean} | dict.fromkeys(names, spaces.Discrete(LANES)),
        arrays={
            "mines": np.full(rows + 2, NONE),
            "lanes": np.full(1 + rovers, 1),
            "signal": NONE,
            "wind": 0.0,
            "survivors": rovers,
        },
        reset=reset,
        step=step,
        observe=observe,
        infos=["survivors"],
        max_steps=rows,
        deaths=True,
        render=render,
        copy_from=copy_from,
    )
