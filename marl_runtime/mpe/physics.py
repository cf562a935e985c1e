"""Actions, contacts and motion. It is compiled once, for all scenarios.

Envs go in tiles with the env loop innermost, so that what depends on the entity is decided once a tile.
"""

import math
from typing import Any

import numpy as np

from marl_runtime.mpe.layout import MOVES
from marl_runtime.mpe.world import squared_length

TILE = 128

_TIME_STEP = 0.1
_KEPT_VELOCITY = 0.75
_CONTACT_FORCE = 100.0
_CONTACT_MARGIN = 0.001
_CONTACT_REACH = 36.0
"""In margins. Farther out the soft contact is below the rounding of float64."""
_MOVE_X = np.array([0.0, -1.0, 1.0, 0.0, 0.0])
_MOVE_Y = np.array([0.0, 0.0, 0.0, -1.0, 1.0])


def move(
    pos: np.ndarray,
    vel: np.ndarray,
    message: np.ndarray,
    bodies: np.ndarray,
    choices: np.ndarray,
    amounts: np.ndarray,
    original: bool,
    force: np.ndarray,
    start: int,
    stop: int,
) -> None:
    """Step envs in range(start, stop). Discrete actions lie in `choices`, continuous ones in `amounts`.

    `force` is (N, TILE) working space, all zeros between calls.
    """
    for first in range(start, stop, TILE):
        envs = (np.uint64(first), np.uint64(min(TILE, stop - first)))
        for agent in range(message.shape[1]):
            # The original rules number the moves the other way round.
            strength = -bodies[agent].force if original else bodies[agent].force
            if len(choices):
                _apply_choices(choices, bodies[agent], strength, force[agent], message, agent, envs)
            else:
                _apply_amounts(amounts, bodies[agent], strength, force[agent], message, agent, envs)
        for a in range(len(bodies)):
            if bodies[a].collide:
                for b in range(a):
                    if bodies[b].collide and (bodies[a].movable or bodies[b].movable):
                        _push_apart(pos, bodies, force, a, b, envs)
        for entity in range(len(bodies)):
            if bodies[entity].movable:
                _integrate(pos, vel, bodies[entity], force[entity], entity, original, envs)


def _apply_choices(
    choices: np.ndarray,
    body: Any,
    strength: float,
    force: np.ndarray,
    message: np.ndarray,
    agent: int,
    envs: Any,
) -> None:
    first, count = envs
    width, moves, speaks = np.uint64(body.action_width), body.movable, body.speaks
    start = np.uint64(body.first_action) + first * width
    if moves:
        for row in range(count):
            choice = np.uint64(choices[start + row * width])
            direction = choice % np.uint64(MOVES) if speaks else choice
            force[row] = complex(strength * _MOVE_X[direction], strength * _MOVE_Y[direction])
    if speaks:
        for row in range(count):
            choice = np.uint64(choices[start + row * width + width - np.uint64(1)])
            word = choice // np.uint64(MOVES) if moves and width == 1 else choice
            for place in range(message.shape[2]):
                message[first + row, agent, place] = np.uint64(place) == word


def _apply_amounts(
    amounts: np.ndarray,
    body: Any,
    strength: float,
    force: np.ndarray,
    message: np.ndarray,
    agent: int,
    envs: Any,
) -> None:
    first, count = envs
    for row in range(count):
        at = body.first_action + np.int64(first + row) * body.action_width
        if body.movable:
            along_x, along_y = amounts[at + 2] - amounts[at + 1], amounts[at + 4] - amounts[at + 3]
            force[row] = complex(strength * along_x, strength * along_y)
            at += MOVES
        if body.speaks:
            for place in range(message.shape[2]):
                message[first + row, agent, place] = amounts[at + place]


def _push_apart(pos: np.ndarray, bodies: np.ndarray, force: np.ndarray, a: int, b: int, envs: Any) -> None:
    first, count = envs
    touch = bodies[a].size + bodies[b].size
    reach = touch + _CONTACT_REACH * _CONTACT_MARGIN
    for row in range(count):
        apart = pos[first + row, a] - pos[first + row, b]
        squared = squared_length(apart)
        # Two entities at one point have no direction to be pushed in.
        if squared < reach * reach and squared > 0.0:
            gap = math.sqrt(squared)
            depth = (touch - gap) / _CONTACT_MARGIN
            if depth < _CONTACT_REACH:
                depth = math.log(1.0 + math.exp(depth))
            push = _scaled(apart, _CONTACT_FORCE * _CONTACT_MARGIN * depth / gap)
            if bodies[a].movable:
                force[a, row] += push
            if bodies[b].movable:
                force[b, row] -= push


def _integrate(
    pos: np.ndarray, vel: np.ndarray, body: Any, force: np.ndarray, entity: int, original: bool, envs: Any
) -> None:
    first, count = envs
    gain, max_speed = _TIME_STEP / body.mass, body.max_speed
    for row in range(count):
        old = vel[first + row, entity]
        new = _scaled(old, _KEPT_VELOCITY) + _scaled(force[row], gain)
        force[row] = 0j
        squared = squared_length(new)
        if squared > max_speed * max_speed:
            new = _scaled(new, max_speed / math.sqrt(squared))
        vel[first + row, entity] = new
        pos[first + row, entity] += _scaled(new if original else old, _TIME_STEP)


def _scaled(vector: complex, factor: float) -> complex:
    """Numba would make the factor complex and do four products."""
    return complex(vector.real * factor, vector.imag * factor)
