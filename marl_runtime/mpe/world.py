"""What a scenario's functions work with. Everything here runs compiled.

A point or a vector is one complex number, x + yj. Entities are numbered agents first, then landmarks.
"""

import math
from typing import Any, NamedTuple, Protocol

import numpy as np


class World(Protocol):
    """One env. N is the number of entities and A the number of agents."""

    pos: np.ndarray
    """Complex (N,); so is `vel`."""
    vel: np.ndarray
    message: np.ndarray
    """(A, words): what each agent said on this step; zeros for a silent one."""
    memory: np.ndarray
    """The scenario's own numbers, such as a goal. Zeros when `reset` is called."""
    size: np.ndarray
    """(N,) radii. Shared by all envs, as is `settings`, so never written to."""
    settings: np.ndarray
    num_agents: int
    num_entities: int
    steps: int
    """Steps taken in this episode."""
    stream: np.ndarray
    """The state of this episode's random numbers."""
    sight: Any
    slots: np.ndarray
    """Integer working space; `scratch` is the same for floats. Neither lasts beyond a call."""
    scratch: np.ndarray


class Observation(NamedTuple):
    """Where `observe` appends its numbers."""

    values: np.ndarray
    cursor: Any


def put(out: Observation, value: float) -> None:
    """Append one number. Those beyond the end are only counted, which is how sizes are found."""
    at = np.uint64(out.cursor[0])
    if at < np.uint64(len(out.values)):
        out.values[at] = value
    out.cursor[0] += 1


def put_vector(out: Observation, vector: complex) -> None:
    """Append x and y."""
    at = np.uint64(out.cursor[0])
    if at + np.uint64(1) < np.uint64(len(out.values)):
        out.values[at] = vector.real
        out.values[at + np.uint64(1)] = vector.imag
    out.cursor[0] += 2


def put_all(out: Observation, values: Any) -> None:
    """Append every number of an array or a tuple."""
    for value in values:
        put(out, value)


def put_one_hot(out: Observation, index: float, length: int) -> None:
    """Append `length` numbers: 1 at `index`, and 0 elsewhere."""
    for place in range(length):
        put(out, 1.0 if place == index else 0.0)


def squared_length(vector: complex) -> float:
    return vector.real * vector.real + vector.imag * vector.imag


def distance(world: World, a: int, b: int) -> float:
    """Between the centres of two entities."""
    return math.sqrt(squared_length(world.pos[a] - world.pos[b]))


def nearest_distance(world: World, entity: int, first: int, stop: int) -> float:
    """From `entity` to the nearest of the entities in range(first, stop)."""
    nearest = math.inf
    for other in range(first, stop):
        squared = squared_length(world.pos[entity] - world.pos[other])
        nearest = squared if squared < nearest else nearest
    return math.sqrt(nearest)


def touching(world: World, a: int, b: int) -> bool:
    reach = world.size[a] + world.size[b]
    return squared_length(world.pos[a] - world.pos[b]) < reach * reach
