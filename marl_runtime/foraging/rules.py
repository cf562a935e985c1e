"""The rules of foraging. Everything here runs compiled.

`world.players` and `world.foods` have a row, a column and a level for each. The first `world.foods_left`
foods lie on the field, in reading order. No cell is beside two foods, so a player has one to load at most.

Steps and observations multiply by conditions instead of branching on them, since a processor cannot predict
what a player will do.
"""

from typing import Any

import numpy as np

from marl_runtime.compiled import integer, shuffle

ROW, COLUMN, LEVEL = range(3)
LOAD = 5
# Stay, north, south, west, east and load.
_DOWN = np.array([0, -1, 1, 0, 0, 0])
_ACROSS = np.array([0, 0, 0, -1, 1, 0])
_TRIES_FOR_FOODS = 1000
_PLAYER_LAYER, _FOOD_LAYER, _FREE_LAYER = range(3)


def reset(world: Any) -> None:
    players, margin = world.players, 1 if world.paper_rules else 0
    _shuffle_order(world, world.num_agents)
    placed = 0
    while placed < world.num_agents:
        row, column = integer(world, world.rows - margin), integer(world, world.columns - margin)
        if not _is_taken(players, placed, row, column):
            kind = world.order[placed]
            players[placed, ROW], players[placed, COLUMN] = row, column
            players[placed, LEVEL] = _level(world, world.player_levels[kind, 0], world.player_levels[kind, 1])
            placed += 1
    _place_foods(world)


def step(world: Any, actions: np.ndarray, rewards: np.ndarray) -> bool:
    _move(world, actions)
    for food in range(len(world.foods) - 1, -1, -1):
        _load(world, food, actions, rewards)
    return world.foods_left == 0


def observe(world: Any, agent: int, out: np.ndarray) -> None:
    if world.grid_observation:
        _observe_grid(world, agent, out)
    else:
        _observe_list(world, agent, out)


def _observe_list(world: Any, agent: int, out: np.ndarray) -> None:
    """Foods in sight, then the agent, then the players in sight, counted from the corner of its view."""
    players, foods, sight = world.players, world.foods, world.sight
    row, column = players[agent, ROW], players[agent, COLUMN]
    top, left, shows_levels = max(row - sight, 0), max(column - sight, 0), world.shows_levels
    width, first_player = 2 + shows_levels, 3 * len(foods)
    for food in range(len(foods)):
        out[3 * food] = out[3 * food + 1] = -1.0
    for player in range(1, len(players)):
        out[first_player + width * player] = out[first_player + width * player + 1] = -1.0
    at = 0
    for food in range(len(foods)):
        is_near = max(abs(foods[food, ROW] - row), abs(foods[food, COLUMN] - column)) <= sight
        is_seen = is_near & (food < world.foods_left)
        _put(out, at, is_seen, foods[food, ROW] - top, foods[food, COLUMN] - left, foods[food, LEVEL], True)
        at += 3 * is_seen
    _put(out, first_player, True, row - top, column - left, players[agent, LEVEL], shows_levels)
    at = first_player + width
    for place in range(len(players) - 1):
        other = place + (place >= agent)
        down, across = players[other, ROW] - top, players[other, COLUMN] - left
        # The view keeps its size at the top and left edges, so there players are seen beyond `sight`.
        is_seen = (min(down, across) >= 0) & (max(down, across) <= 2 * sight)
        _put(out, at, is_seen, down, across, players[other, LEVEL], shows_levels)
        at += width * is_seen


def _observe_grid(world: Any, agent: int, out: np.ndarray) -> None:
    """Three layers around the agent: the players' levels, the foods' levels, and the free cells."""
    side = 2 * world.sight + 1
    top, left = world.players[agent, ROW] - world.sight, world.players[agent, COLUMN] - world.sight
    for down in range(max(-top, 0), min(side, world.rows - top)):
        for across in range(max(-left, 0), min(side, world.columns - left)):
            out[(_FREE_LAYER * side + down) * side + across] = 1.0
    for layer in (_PLAYER_LAYER, _FOOD_LAYER):
        things = world.players if layer == _PLAYER_LAYER else world.foods
        for thing in range(world.num_agents if layer == _PLAYER_LAYER else world.foods_left):
            down, across = things[thing, ROW] - top, things[thing, COLUMN] - left
            if min(down, across) >= 0 and max(down, across) < side:
                is_shown = world.shows_levels or layer == _FOOD_LAYER
                out[(layer * side + down) * side + across] = things[thing, LEVEL] if is_shown else 1
                out[(_FREE_LAYER * side + down) * side + across] = 0.0


def _put(
    out: np.ndarray, at: int, is_seen: bool, row: int, column: int, level: int, with_level: bool
) -> None:
    """What is not seen reads -1, -1, 0."""
    out[at], out[at + 1] = (row + 1) * is_seen - 1, (column + 1) * is_seen - 1
    if with_level:
        out[at + 2] = level * is_seen


def _is_taken(things: np.ndarray, count: int, row: int, column: int) -> bool:
    """Whether one of the first `count` is on that cell."""
    taken = False
    for thing in range(len(things)):
        taken |= (thing < count) & (things[thing, ROW] == row) & (things[thing, COLUMN] == column)
    return taken


def _shuffle_order(world: Any, count: int) -> None:
    """Who gets which range of levels is drawn anew for each episode."""
    for place in range(count):
        world.order[place] = place
    shuffle(world, world.order[:count])


def _level(world: Any, least: int, most: int) -> int:
    return least + integer(world, most - least + 1)


def _place_foods(world: Any) -> None:
    """A crowded field ends up with fewer foods than were asked for."""
    foods, strength = world.foods, _three_weakest(world.players)
    _shuffle_order(world, len(foods))
    for _ in range(_TRIES_FOR_FOODS):
        row, column = 1 + integer(world, world.rows - 2), 1 + integer(world, world.columns - 2)
        if _has_room(world, row, column):
            kind = world.order[world.foods_left]
            least, most = world.food_levels[kind, 0], world.food_levels[kind, 1]
            if not most:
                most = max(strength - 1, least) if world.paper_rules and not world.force_coop else strength
            _add_food(world, row, column, most if world.force_coop else _level(world, least, most))
            if world.foods_left == len(foods):
                return


def _three_weakest(players: np.ndarray) -> int:
    """The sum of their levels."""
    none = 2**31
    first = second = third = none
    for player in range(len(players)):
        level = players[player, LEVEL]
        first, second, third = (
            min(first, level),
            min(second, max(first, level)),
            min(third, max(second, level)),
        )
    return first + second % none + third % none


def _has_room(world: Any, row: int, column: int) -> bool:
    for food in range(world.foods_left):
        if abs(world.foods[food, ROW] - row) + abs(world.foods[food, COLUMN] - column) <= 2:
            return False
    return not _is_taken(world.players, world.num_agents, row, column)


def _add_food(world: Any, row: int, column: int, level: int) -> None:
    foods, place = world.foods, world.foods_left
    while place and (foods[place - 1, ROW], foods[place - 1, COLUMN]) > (row, column):
        _copy_food(foods, place - 1, place)
        place -= 1
    foods[place, ROW], foods[place, COLUMN], foods[place, LEVEL] = row, column, level
    world.foods_left += 1
    world.total_level += level


def _copy_food(foods: np.ndarray, source: int, target: int) -> None:
    for field in range(3):
        foods[target, field] = foods[source, field]


def _move(world: Any, actions: np.ndarray) -> None:
    """Players that want the same cell all stay. One may so end up on the cell of another that was stopped."""
    players, wanted = world.players, world.wanted
    for player in range(len(players)):
        down, across = _DOWN[actions[player]], _ACROSS[actions[player]]
        row, column = players[player, ROW] + down, players[player, COLUMN] + across
        is_outside = (min(row, column) < 0) | (row >= world.rows) | (column >= world.columns)
        is_stopped = is_outside | _is_taken(world.foods, world.foods_left, row, column)
        wanted[player, ROW], wanted[player, COLUMN] = row - down * is_stopped, column - across * is_stopped
    for player in range(len(players)):
        row, column, claims = wanted[player, ROW], wanted[player, COLUMN], 0
        for other in range(len(players)):
            claims += (wanted[other, ROW] == row) & (wanted[other, COLUMN] == column)
        players[player, ROW] += (row - players[player, ROW]) * (claims == 1)
        players[player, COLUMN] += (column - players[player, COLUMN]) * (claims == 1)


def _load(world: Any, food: int, actions: np.ndarray, rewards: np.ndarray) -> None:
    """Those that load a food share its level in proportion to theirs, if together they reach it."""
    players, foods, strength = world.players, world.foods, 0
    for player in range(len(players)):
        strength += players[player, LEVEL] * _loads(world, player, food, actions)
    if not strength * (food < world.foods_left):
        return
    level = foods[food, LEVEL]
    scale = strength * world.total_level if world.normalize_reward else 1
    for player in range(len(players)):
        if _loads(world, player, food, actions):
            rewards[player] = (
                players[player, LEVEL] * level / scale if strength >= level else 0.0 - world.penalty
            )
    if strength >= level:
        world.foods_left -= 1
        for later in range(food, world.foods_left):
            _copy_food(foods, later + 1, later)
        for field in range(3):
            foods[world.foods_left, field] = 0


def _loads(world: Any, player: int, food: int, actions: np.ndarray) -> bool:
    down = abs(world.players[player, ROW] - world.foods[food, ROW])
    across = abs(world.players[player, COLUMN] - world.foods[food, COLUMN])
    return (actions[player] == LOAD) & (down + across == 1)
