"""Partial observation: which entities an agent sees, and in which slots. Everything here runs compiled."""

import numpy as np

from marl_runtime.mpe.world import Observation, World, put_vector, squared_length

EMPTY = -1
"""A slot that shows no entity. It is below every entity's number."""


def put_landmarks(out: Observation, world: World, agent: int) -> None:
    """Append the offset to each landmark, as far as the scenario's `sight` allows."""
    _put_seen(out, world, agent, world.num_agents, world.num_entities, world.sight.landmarks)


def put_other_agents(out: Observation, world: World, agent: int) -> None:
    """Append the offset to each other agent, as far as the scenario's `sight` allows."""
    _put_seen(out, world, agent, 0, world.num_agents, world.sight.agents)


def is_limited(world: World, cap: int) -> bool:
    return cap > 0 or world.sight.radius < np.inf


def is_sorted(world: World, cap: int) -> bool:
    """Whether `narrow` puts the nearest first, so that a slot no longer tells which entity it shows."""
    return is_limited(world, cap) and not world.sight.masked


def list_entities(world: World, agent: int, first: int, stop: int) -> int:
    """Fill `world.slots` with range(first, stop) less `agent`, and return their number."""
    count = 0
    for entity in range(first, stop):
        world.slots[count] = entity
        count += entity != agent
    return count


def narrow(world: World, agent: int, count: int, cap: int) -> int:
    """Apply the sight's limits to the first `count` slots, and return the new number of slots."""
    if not is_limited(world, cap):
        return count
    sight = world.sight
    return _keep_nearest(world.pos, world.slots, world.scratch, agent, count, cap, sight.radius, sight.masked)


def put_offset(out: Observation, world: World, agent: int, entity: int) -> None:
    put_vector(out, 0j if entity == EMPTY else world.pos[entity] - world.pos[agent])


def _put_seen(out: Observation, world: World, agent: int, first: int, stop: int, cap: int) -> None:
    if is_limited(world, cap):
        for slot in range(narrow(world, agent, list_entities(world, agent, first, stop), cap)):
            put_offset(out, world, agent, world.slots[slot])
    else:
        here = world.pos[agent]
        for entity in range(first, stop):
            if entity != agent:
                put_vector(out, world.pos[np.uint64(entity)] - here)


def _keep_nearest(
    pos: np.ndarray,
    slots: np.ndarray,
    squares: np.ndarray,
    agent: int,
    count: int,
    cap: int,
    radius: float,
    masked: bool,
) -> int:
    """An insertion sort of the nearest `cap` slots, built up behind the slots themselves."""
    width = cap if cap > 0 else count
    kept = 0
    for slot in range(count):
        entity = slots[slot]
        if entity == EMPTY:
            continue
        squared = squared_length(pos[entity] - pos[agent])
        if squared > radius * radius:
            continue
        place = kept
        while place > 0 and squares[place - 1] > squared:
            squares[place] = squares[place - 1]
            slots[count + place] = slots[count + place - 1]
            place -= 1
        squares[place] = squared
        slots[count + place] = slot if masked else entity
        kept += kept < width
    if not masked:
        for place in range(width):
            slots[place] = slots[count + place] if place < kept else EMPTY
        return width
    for slot in range(count):
        squares[slot] = EMPTY
    for place in range(kept):
        squares[slots[count + place]] = slots[slots[count + place]]
    for slot in range(count):
        slots[slot] = int(squares[slot])
    return count


_keep_nearest.inline = False  # type: ignore[attr-defined]
