"""The rules of the warehouse. Everything here runs compiled.

Cells are numbered in reading order. `world.shelf_at` and `world.robot_at` say what is on each. Shelves are
all alike, so only whether one is requested travels with it.
"""

from typing import Any

import numpy as np

from marl_runtime.compiled import integer
from marl_runtime.warehouse.traffic import NOBODY, choose_movers

NO_SHELF, SHELF, REQUESTED = range(3)
FORWARD, TURN_LEFT, TURN_RIGHT, TOGGLE_LOAD = range(1, 5)
UP, DOWN, LEFT, RIGHT = range(4)
GLOBAL, INDIVIDUAL, TWO_STAGE = range(3)
_LEFT_OF = np.array([LEFT, RIGHT, DOWN, UP])
_RIGHT_OF = np.array([RIGHT, LEFT, UP, DOWN])


def reset(world: Any) -> None:
    """The shelves start in their racks."""
    placed = 0
    while placed < world.num_agents:
        cell = integer(world, len(world.robot_at))
        if world.robot_at[cell] == NOBODY:
            world.robot_at[cell], world.cell[placed] = placed, cell
            world.heading[placed] = integer(world, 4)
            placed += 1
    for _ in range(world.requests):
        _request_a_shelf(world)


def step(world: Any, actions: np.ndarray, rewards: np.ndarray) -> bool:
    for robot in range(world.num_agents):
        world.target[robot] = _target(world, robot) if actions[robot] == FORWARD else world.cell[robot]
    choose_movers(world)
    _drive(world)
    for robot in range(world.num_agents):
        if actions[robot] == TURN_LEFT:
            world.heading[robot] = _LEFT_OF[world.heading[robot]]
        elif actions[robot] == TURN_RIGHT:
            world.heading[robot] = _RIGHT_OF[world.heading[robot]]
        elif actions[robot] == TOGGLE_LOAD:
            _toggle_load(world, robot, rewards)
    world.idle_steps += 1
    for goal in range(len(world.goals)):
        if world.shelf_at[world.goals[goal]] == REQUESTED:
            _deliver(world, world.goals[goal], rewards)
    # On the last step, running out of time comes first.
    return 0 < world.max_idle_steps <= world.idle_steps and world.steps != world.max_steps


def step_with_messages(world: Any, actions: np.ndarray, rewards: np.ndarray) -> bool:
    for robot in range(world.num_agents):
        for bit in range(world.message.shape[1]):
            world.message[robot, bit] = actions[robot, 1 + bit]
    return step(world, actions[:, 0], rewards)


def _request_a_shelf(world: Any) -> None:
    while True:
        cell = integer(world, len(world.shelf_at))
        if world.shelf_at[cell] == SHELF:
            world.shelf_at[cell] = REQUESTED
            return


def _target(world: Any, robot: int) -> int:
    """A loaded robot cannot pass under a shelf that stands."""
    cell = world.cell[robot]
    ahead = world.neighbours[cell, world.heading[robot]]
    if world.carrying[robot] and world.shelf_at[ahead] != NO_SHELF:
        other = world.robot_at[ahead]
        if other == NOBODY or not world.carrying[other]:
            return cell
    return ahead


def _drive(world: Any) -> None:
    """All leave their cells before any arrives, since robots drive in lines and circles."""
    for robot in range(world.num_agents):
        if world.moves[robot]:
            cell = world.cell[robot]
            world.robot_at[cell] = NOBODY
            if world.carrying[robot]:
                world.load[robot], world.shelf_at[cell] = world.shelf_at[cell], NO_SHELF
    for robot in range(world.num_agents):
        if world.moves[robot]:
            cell = world.cell[robot] = world.target[robot]
            world.robot_at[cell] = robot
            if world.carrying[robot]:
                world.shelf_at[cell] = world.load[robot]


def _toggle_load(world: Any, robot: int, rewards: np.ndarray) -> None:
    cell = world.cell[robot]
    if not world.carrying[robot]:
        world.carrying[robot] = world.shelf_at[cell] != NO_SHELF
    elif not world.highway[cell]:
        rewards[robot] += 0.5 * world.has_delivered[robot]
        world.carrying[robot] = world.has_delivered[robot] = False


def _deliver(world: Any, goal: int, rewards: np.ndarray) -> None:
    if world.requests == world.shelves:
        raise ValueError(
            "no shelf is left to request. Make request_queue_size less than the number of shelves."
        )
    _request_a_shelf(world)
    world.shelf_at[goal], world.idle_steps = SHELF, 0
    robot = world.robot_at[goal]
    if world.reward_type == GLOBAL:
        for each in range(len(rewards)):
            rewards[each] += 1.0
    elif world.reward_type == INDIVIDUAL:
        rewards[robot] += 1.0
    else:
        rewards[robot] += 0.5
        world.has_delivered[robot] = True
