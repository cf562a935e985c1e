"""The warehouse as a `Game`, from rware's options."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from gymnasium import Space, spaces

from marl_runtime.compiled import Game, GridPicture
from marl_runtime.compiled.options import UncoveredOption, check_flag
from marl_runtime.envs.validation import check_whole_number
from marl_runtime.envs.values import describe
from marl_runtime.errors import UsageError, unknown_name
from marl_runtime.warehouse import rules, sensors
from marl_runtime.warehouse.floors import drawn_floor, regular_floor
from marl_runtime.warehouse.traffic import NOBODY

ENUMS = {
    "reward_type": ("global", "individual", "two_stage"),
    "observation_type": ("dict", "flattened", "image", "image_dict"),
    "image_observation_layers": (
        *("shelves", "requests", "agents", "agent_direction", "agent_load", "goals", "accessible"),
    ),
}
"""For each option that takes members of an enum of rware's, their names in the order of their values."""

_MOST_ROBOTS, _MOST_RANGE, _MOST_BITS = 1_000, 50, 100
_SHELF_COLORS = {rules.SHELF: (150, 150, 185), rules.REQUESTED: (0, 150, 140)}
_GOAL_COLOR, _EMPTY_COLOR, _LOADED_COLOR, _EYE_COLOR = (70, 70, 70), (245, 150, 30), (210, 40, 40), (0, 0, 0)
_EYE_SHIFTS = {rules.UP: (-0.2, 0), rules.DOWN: (0.2, 0), rules.LEFT: (0, -0.2), rules.RIGHT: (0, 0.2)}


def make(
    shelf_columns: int = 3,
    column_height: int = 8,
    shelf_rows: int = 1,
    n_agents: int = 2,
    msg_bits: int = 0,
    sensor_range: int = 1,
    request_queue_size: int = 2,
    max_inactivity_steps: int | None = None,
    max_steps: int | None = 500,
    reward_type: Any = "individual",
    layout: str | None = None,
    observation_type: Any = "flattened",
    image_observation_layers: Sequence[Any] = ("shelves", "requests", "agents", "goals", "accessible"),
    image_observation_directional: bool = True,
    normalised_coordinates: bool = False,
) -> Game:
    """The options are those of rware's `Warehouse`. A member of one of its enums may be given by name."""
    floor = drawn_floor(layout) if layout else regular_floor(shelf_rows, shelf_columns, column_height)
    cells, highway = floor.highway.size, floor.highway.ravel()
    shelves = cells - int(highway.sum())
    robots = check_whole_number("n_agents", n_agents, 1, min(cells, _MOST_ROBOTS))
    bits = check_whole_number("msg_bits", msg_bits, 0, _MOST_BITS)
    reach = check_whole_number("sensor_range", sensor_range, 0, _MOST_RANGE)
    form = ENUMS["observation_type"][enum_value("observation_type", observation_type)]
    layers = enum_values("image_observation_layers", image_observation_layers)
    space = _observation_space(form, 2 * reach + 1, bits, layers)
    image_at, features_at = 0, -1
    if isinstance(space, spaces.Dict):
        is_image_first = next(iter(space.spaces)) == "image"
        image_at, features_at = (
            (0, spaces.flatdim(space["image"])) if is_image_first else (sensors.FEATURES, 0)
        )
    agents = [f"agent_{index}" for index in range(robots)]
    return Game(
        observation_spaces=dict.fromkeys(agents, space),
        action_spaces={
            a: spaces.MultiDiscrete([5] + [2] * bits) if bits else spaces.Discrete(5) for a in agents
        },
        arrays={
            "shelf_at": np.where(highway, rules.NO_SHELF, rules.SHELF).astype(np.int8),
            "robot_at": np.full(cells, NOBODY, np.int16),
            "cell": np.zeros(robots, np.int64),
            "heading": np.zeros(robots, np.int64),
            "carrying": np.zeros(robots, bool),
            "has_delivered": np.zeros(robots, bool),
            "message": np.zeros((robots, bits), np.int8),
            "idle_steps": 0,
        },
        constants={
            "rows": floor.highway.shape[0],
            "columns": floor.highway.shape[1],
            "highway": highway,
            "is_goal": floor.is_goal.ravel(),
            "goals": np.flatnonzero(floor.is_goal),
            "neighbours": floor.neighbours(),
            "hashes": floor.hashes(),
            "shelves": shelves,
            "requests": check_whole_number("request_queue_size", request_queue_size, 0, shelves),
            "reward_type": enum_value("reward_type", reward_type),
            "max_steps": check_whole_number("max_steps", max_steps or 0, 0, 2**62),
            "max_idle_steps": check_whole_number("max_inactivity_steps", max_inactivity_steps or 0, 0, 2**62),
            "sensor_range": reach,
            "normalised_coordinates": check_flag("normalised_coordinates", normalised_coordinates),
            "sees_images": form != "flattened",
            "turns_images": check_flag("image_observation_directional", image_observation_directional),
            "layers": np.array(layers, np.int64),
            "image_at": image_at,
            "features_at": features_at,
        },
        scratch={
            "target": np.zeros(robots, np.int64),
            "moves": np.zeros(robots, bool),
            "load": np.zeros(robots, np.int8),
            "line": np.zeros(robots, np.int64),
            "order": np.zeros(2 * robots, np.int64),
            "listed": np.zeros(cells, bool),
            "table": np.zeros(8 * (robots + 1), np.int64),
        },
        reset=rules.reset,
        step=rules.step_with_messages if bits else rules.step,
        observe=sensors.observe,
        max_steps=max_steps or None,
        render=_render,
        copy_from=_copy_from,
    )


def enum_value(option: str, given: Any) -> int:
    """From a member of rware's enum, its name in any case, or its value."""
    names, name = ENUMS[option], getattr(given, "name", given)
    if type(name) is int and 0 <= name < len(names):
        return name
    if not isinstance(name, str) or name.lower() not in names:
        raise unknown_name(option, given, names)
    return names.index(name.lower())


def enum_values(option: str, given: Any) -> list[int]:
    if not isinstance(given, list | tuple) or not given:
        raise UsageError(f"{option} must be a list of one or more names, found {describe(given)}.")
    return [enum_value(option, each) for each in given]


def _observation_space(form: str, side: int, bits: int, layers: list[int]) -> Space:
    if form == "dict":
        raise UncoveredOption("observation_type='dict' is not compiled.")
    if form == "flattened":
        size = sensors.OWN_NUMBERS + side * side * (sensors.NUMBERS_PER_CELL + bits)
        return spaces.Box(-np.inf, np.inf, (size,))
    if {sensors.AGENT_DIRECTION, sensors.AGENT_LOAD} & set(layers):
        raise UncoveredOption("the image layers agent_direction and agent_load are not compiled.")
    image = spaces.Box(0.0, 1.0, (len(layers), side, side))
    features = spaces.Box(-np.inf, np.inf, (sensors.FEATURES,))
    return image if form == "image" else spaces.Dict({"image": image, "features": features})


def _render(world: Any) -> np.ndarray:
    picture = GridPicture(world.rows, world.columns)
    for row, column in np.argwhere(world.is_goal.reshape(world.rows, -1)):
        picture.square(row, column, _GOAL_COLOR)
    shelf_at = world.shelf_at.reshape(world.rows, -1)
    for row, column in np.argwhere(shelf_at):
        picture.square(row, column, _SHELF_COLORS[shelf_at[row, column]], 0.88)
    for cell, heading, carrying in zip(world.cell, world.heading, world.carrying, strict=True):
        row, column = divmod(cell, world.columns)
        picture.disc(row, column, _LOADED_COLOR if carrying else _EMPTY_COLOR, 0.7)
        picture.disc(row, column, _EYE_COLOR, 0.2, _EYE_SHIFTS[heading])
    return picture.pixels


def _copy_from(world: Any, env: Any) -> None:
    world.shelf_at[:], world.robot_at[:], world.idle_steps = rules.NO_SHELF, NOBODY, env._cur_inactive_steps
    for shelves, kind in ((env.shelfs, rules.SHELF), (env.request_queue, rules.REQUESTED)):
        world.shelf_at[[shelf.y * world.columns + shelf.x for shelf in shelves]] = kind
    for robot, agent in enumerate(env.agents):
        world.cell[robot], world.heading[robot] = agent.y * world.columns + agent.x, agent.dir.value
        world.robot_at[world.cell[robot]], world.message[robot] = robot, agent.message
        world.carrying[robot], world.has_delivered[robot] = bool(agent.carrying_shelf), agent.has_delivered
