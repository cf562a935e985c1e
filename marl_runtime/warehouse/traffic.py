"""Which robots get to the cell that they drive at. Everything here runs compiled.

Robots in a circle all move, unless they are two that would swap. Of the lines of robots that lead to a free
cell, the longest moves. Everyone else stays.

Between equally long lines, rware takes the one that networkx lists first. That order follows from the
robots' numbers or, in a small knot, from how Python lays out a set of cells. Both are worked out here.
"""

from typing import Any

import numpy as np

NOBODY = -1
_EMPTY = -1
_SMALLEST_TABLE, _LINEAR_PROBES, _PERTURB_SHIFT = 8, 9, np.uint64(5)


def choose_movers(world: Any) -> None:
    """Set `world.moves` from `world.target`."""
    for robot in range(world.num_agents):
        world.moves[robot], world.line[robot] = False, 0
    for robot in range(world.num_agents):
        if world.target[robot] != world.cell[robot]:
            _follow(world, robot)
    for robot in range(world.num_agents):
        cell = world.target[robot]
        if world.robot_at[cell] == NOBODY and _next_in_line(world, cell) == robot:
            mover = robot
            while mover != NOBODY:
                world.moves[mover] = True
                mover = _next_in_line(world, world.cell[mover]) if world.line[mover] > 1 else NOBODY


def _follow(world: Any, robot: int) -> None:
    """Tell those ahead how long a line they lead, and find out if `robot` is in a circle."""
    front = robot
    for length in range(1, world.num_agents + 1):
        world.line[front] = max(world.line[front], length)
        ahead = world.robot_at[world.target[front]]
        if ahead == robot:
            world.moves[robot] = length > 2
        if ahead in (NOBODY, front, robot):
            return
        front = ahead


def _next_in_line(world: Any, cell: int) -> int:
    """Of the robots that drive at `cell`, the one that leads the longest line."""
    best, longest, is_tied = NOBODY, 0, False
    for heading in range(4):
        robot = world.robot_at[world.neighbours[cell, heading]]
        if robot != NOBODY and world.target[robot] == cell and world.line[robot] >= longest:
            best, longest, is_tied = robot, world.line[robot], world.line[robot] == longest
    return _break_tie(world, cell, longest) if is_tied else best


def _break_tie(world: Any, cell: int, longest: int) -> int:
    count = _list_knot(world, cell)
    first = world.num_agents
    for place in range(count):
        if world.robot_at[world.order[place]] != NOBODY:
            first = min(first, world.robot_at[world.order[place]])
    total = _list_all(world)
    if 2 * count < total:
        total = _list_knot(world, world.cell[first])
        for _ in range(2):  # The set is copied once.
            _pass_through_set(world, total)
    for place in range(total):
        robot = world.robot_at[world.order[place]]
        if robot != NOBODY and world.target[robot] == cell and world.line[robot] == longest:
            return robot
    return NOBODY


def _list_all(world: Any) -> int:
    """Put each robot's cell and target into `world.order`, and return how many cells that is."""
    count = 0
    for robot in range(world.num_agents):
        count = _add(world, _add(world, count, world.cell[robot]), world.target[robot])
    return _close_list(world, count)


def _list_knot(world: Any, source: int) -> int:
    """The same for the cells that robots' moves join to `source`, breadth first."""
    count, done = _add(world, 0, source), 0
    while done < count:
        cell = world.order[done]
        if world.robot_at[cell] != NOBODY:
            count = _add(world, count, world.target[world.robot_at[cell]])
        for robot in range(world.num_agents):
            if world.target[robot] == cell:
                count = _add(world, count, world.cell[robot])
        done += 1
    return _close_list(world, count)


def _add(world: Any, count: int, cell: int) -> int:
    if world.listed[cell]:
        return count
    world.order[count], world.listed[cell] = cell, True
    return count + 1


def _close_list(world: Any, count: int) -> int:
    for place in range(count):
        world.listed[world.order[place]] = False
    return count


def _pass_through_set(world: Any, count: int) -> None:
    """Put `world.order[:count]` in the order in which a CPython set, filled from it, gives it back."""
    size, added = _SMALLEST_TABLE, 0
    while added < count:
        # The table grows once it is three fifths full, and takes its cells along in their order.
        added = min(count, (3 * (size - 1) + 4) // 5)
        _sort_by_slot(world, added, size)
        if 5 * added >= 3 * (size - 1):
            while size <= 4 * added:
                size *= 2
            added = 0


def _sort_by_slot(world: Any, count: int, size: int) -> None:
    for slot in range(size):
        world.table[slot] = _EMPTY
    for place in range(count):
        world.table[_free_slot(world.table, size, world.hashes[world.order[place]])] = world.order[place]
    place = 0
    for slot in range(size):
        if world.table[slot] != _EMPTY:
            world.order[place] = world.table[slot]
            place += 1


def _free_slot(table: np.ndarray, size: int, hashed: np.uint64) -> int:
    slot = np.int64(hashed) & (size - 1)
    while True:
        for probe in range(slot, slot + 1 + _LINEAR_PROBES * (slot + _LINEAR_PROBES < size)):
            if table[probe] == _EMPTY:
                return probe
        hashed >>= _PERTURB_SHIFT
        slot = (5 * slot + 1 + np.int64(hashed)) & (size - 1)


# Ties are rare, and copies of this in the step would only take long to compile.
_break_tie.inline = False  # type: ignore[attr-defined]
