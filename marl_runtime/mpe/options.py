"""Checks on the values of scenarios' options."""

import math
from typing import Any

from marl_runtime.compiled.options import check_number
from marl_runtime.envs.validation import check_whole_number
from marl_runtime.errors import UsageError

MOST_ENTITIES = 1_000


def check_positive(name: str, value: Any) -> None:
    if check_number(name, value, -math.inf) <= 0:
        raise UsageError(f"{name} must be above 0, found {value!r}.")


def check_count(name: str, value: Any, least: int = 1) -> int:
    return check_whole_number(name, value, least, MOST_ENTITIES)


def check_fixed_count(name: str, value: Any, only: int) -> None:
    if check_count(name, value) != only:
        raise UsageError(f"{name} must be {only} in this scenario, found {value!r}.")
