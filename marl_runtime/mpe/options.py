"""Checks on the values of scenarios' options."""

import math
from numbers import Real
from typing import Any

import numpy as np

from marl_runtime.envs.validation import check_whole_number
from marl_runtime.errors import UsageError, unknown_name

MOST_ENTITIES = 1_000


class UncoveredOption(UsageError):
    """An option that mpe2 has and the compiled scenario does not."""


def check_flag(name: str, value: Any) -> bool:
    if not isinstance(value, Real | np.bool_) or value not in (0, 1):
        raise UsageError(f"{name} must be true or false, found {value!r}.")
    return bool(value)


def check_number(name: str, value: Any, least: float, most: float = math.inf) -> float:
    is_number = isinstance(value, Real) and not isinstance(value, bool)
    if not (is_number and math.isfinite(value) and least <= value <= most):
        limits = f" from {least:g} to {most:g}" if most < math.inf else f" of {least:g} or more"
        raise UsageError(f"{name} must be a number{limits if least > -math.inf else ''}, found {value!r}.")
    return float(value)


def check_positive(name: str, value: Any) -> None:
    if check_number(name, value, -math.inf) <= 0:
        raise UsageError(f"{name} must be above 0, found {value!r}.")


def check_count(name: str, value: Any, least: int = 1) -> int:
    return check_whole_number(name, value, least, MOST_ENTITIES)


def check_fixed_count(name: str, value: Any, only: int) -> None:
    if check_count(name, value) != only:
        raise UsageError(f"{name} must be {only} in this scenario, found {value!r}.")


def check_render_mode(mode: Any) -> None:
    if mode not in (None, "rgb_array", "human"):
        raise unknown_name("render_mode", mode, ("rgb_array", "human"))
