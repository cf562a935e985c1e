"""Checks on the options of compiled envs."""

import math
from collections.abc import Iterable, Sequence
from numbers import Real
from typing import Any

import numpy as np

from marl_runtime.errors import UsageError, unknown_name


class UncoveredOption(UsageError):
    """An option that the Python original has and the compiled env does not."""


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


def check_render_mode(mode: Any) -> None:
    if mode not in (None, "rgb_array", "human"):
        raise unknown_name("render_mode", mode, ("rgb_array", "human"))


def refuse_unknown(options: Iterable[str], known: Sequence[str]) -> None:
    for option in options:
        if option not in known:
            raise unknown_name("option", option, known)
