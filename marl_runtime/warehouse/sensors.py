"""What robots see. Everything here runs compiled."""

from typing import Any

import numpy as np

from marl_runtime.warehouse.rules import DOWN, LEFT, NO_SHELF, REQUESTED, RIGHT, UP
from marl_runtime.warehouse.traffic import NOBODY

SHELVES, REQUESTS, AGENTS, AGENT_DIRECTION, AGENT_LOAD, GOALS, ACCESSIBLE = range(7)
OWN_NUMBERS, NUMBERS_PER_CELL, FEATURES = 8, 7, 6


def observe(world: Any, agent: int, out: np.ndarray) -> None:
    if world.sees_images:
        _observe_image(world, agent, out)
    else:
        _observe_flat(world, agent, out)


def _observe_flat(world: Any, agent: int, out: np.ndarray) -> None:
    """The robot's place, load and heading; then a robot, its message and a shelf for each cell in range."""
    cell, reach, bits = world.cell[agent], world.sensor_range, world.message.shape[1]
    y, x = divmod(cell, world.columns)
    out[0] = x / (world.columns - 1) if world.normalised_coordinates else x
    out[1] = y / (world.rows - 1) if world.normalised_coordinates else y
    out[2], out[3 + world.heading[agent]], out[7] = world.carrying[agent], 1.0, world.highway[cell]
    at = OWN_NUMBERS
    for row in range(y - reach, y + reach + 1):
        for column in range(x - reach, x + reach + 1):
            heading = UP  # Also where there is no robot.
            if 0 <= row < world.rows and 0 <= column < world.columns:
                robot, shelf = (
                    world.robot_at[row * world.columns + column],
                    world.shelf_at[row * world.columns + column],
                )
                if robot != NOBODY:
                    out[at], heading = 1.0, world.heading[robot]
                    for bit in range(bits):
                        out[at + 5 + bit] = world.message[robot, bit]
                out[at + 5 + bits], out[at + 6 + bits] = shelf != NO_SHELF, shelf == REQUESTED
            out[at + 1 + heading] = 1.0
            at += NUMBERS_PER_CELL + bits


def _observe_image(world: Any, agent: int, out: np.ndarray) -> None:
    """Layers of the cells in range, turned so that the robot looks up; with or without its own features."""
    cell, reach, side = world.cell[agent], world.sensor_range, 2 * world.sensor_range + 1
    y, x = divmod(cell, world.columns)
    heading = world.heading[agent] if world.turns_images else UP
    for place in range(side * side):
        down, across = place // side - reach, place % side - reach
        if heading == DOWN:
            down, across = -down, -across
        elif heading == LEFT:
            down, across = -across, down
        elif heading == RIGHT:
            down, across = across, -down
        if 0 <= y + down < world.rows and 0 <= x + across < world.columns:
            for layer in range(len(world.layers)):
                is_set = _shows(world, world.layers[layer], cell + down * world.columns + across)
                out[world.image_at + layer * side * side + place] = is_set
    if world.features_at >= 0:
        at = world.features_at
        out[at + world.heading[agent]], out[at + 4], out[at + 5] = (
            1.0,
            world.highway[cell],
            world.carrying[agent],
        )


def _shows(world: Any, layer: int, cell: int) -> bool:
    if layer == SHELVES:
        return world.shelf_at[cell] != NO_SHELF
    if layer == REQUESTS:
        return world.shelf_at[cell] == REQUESTED
    if layer == GOALS:
        return world.is_goal[cell]
    return (world.robot_at[cell] != NOBODY) == (layer == AGENTS)
