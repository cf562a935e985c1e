"""Checks on what callers hand to a vector env."""

from collections.abc import Mapping
from numbers import Integral
from typing import Any

import numpy as np
from gymnasium import Space, spaces

from marl_runtime.envs.contract import AgentID, EnvSpec, Flags
from marl_runtime.envs.trees import Tree, map_tree, nest
from marl_runtime.envs.values import (
    Mismatch,
    as_numbers,
    bounds,
    cast,
    describe,
    idle_value,
    layout,
    require,
    split,
)
from marl_runtime.errors import UsageError, unknown_name


def check_actions(
    spec: EnvSpec, num_envs: int, actions: Mapping[AgentID, Tree], acting: Flags
) -> dict[AgentID, Tree]:
    """Every agent's actions, (E, ...) in its space's dtype; arrays that need no change are not copied.

    Rows of agents that are not acting may hold anything, and come back as a value inside the space.
    An agent that acts in no env may be left out.
    """
    if not isinstance(actions, Mapping):
        raise UsageError(
            f"{spec.name}: expected a dict of actions keyed by agent, found {describe(actions)}."
        )
    for agent in actions:
        if agent not in spec.action_spaces:
            raise UsageError(f"{spec.name}: {unknown_name('agent', agent, spec.agents)}")
    checked = {}
    for agent in spec.agents:
        space, used = spec.action_spaces[agent], acting[agent]
        if agent not in actions:
            if used.any():
                raise UsageError(
                    f"{spec.name}: no action for agent {agent!r}, which acts in env {used.argmax()}."
                )
            checked[agent] = map_tree(lambda idle: np.repeat(idle[None], num_envs, axis=0), idle_value(space))
            continue
        path, converted = "", []
        try:
            for path, leaf, value in split(space, actions[agent]):
                converted.append(_check_leaf(leaf, value, num_envs, used))
                path = ""
        except Mismatch as error:
            env = spec.name if error.row is None else f"{spec.name}, env {error.row}"
            raise UsageError(f"{env}: action{path} of agent {agent!r}: {error}.") from None
        checked[agent] = nest(space, iter(converted))
    return checked


def check_whole_number(name: str, value: Any, least: int, most: int | None = None) -> int:
    """`value` as an int, or an error that states its limits."""
    whole = isinstance(value, Integral) and not isinstance(value, bool)
    if not whole or value < least or (most is not None and value > most):
        limits = f"of {least} or more" if most is None else f"from {least} to {most:,}"
        raise UsageError(f"{name} must be a whole number {limits}, found {value!r}.")
    return int(value)


def _check_leaf(leaf: Space, value: Any, num_envs: int, used: np.ndarray) -> np.ndarray:
    shape, dtype = layout(leaf)
    array = as_numbers(value, (num_envs, *shape))
    if np.count_nonzero(used) < num_envs:
        array = np.where(used.reshape(-1, *[1] * len(shape)), array, idle_value(leaf))
    array = cast(array, dtype)
    low, high = bounds(leaf)
    fits = (array >= low) & (array <= high)
    if isinstance(leaf, spaces.Box):
        fits &= np.isfinite(array)
    if np.count_nonzero(fits) < fits.size:
        require(fits, array, f"a value in {leaf}")
    return array
