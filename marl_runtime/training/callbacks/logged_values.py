"""The numbers that callbacks give `run.log`, until the next line of `metrics.jsonl` takes them."""

import math
from numbers import Integral
from typing import Any

from marl_runtime.envs.info_metrics import as_float
from marl_runtime.envs.values import describe
from marl_runtime.errors import UsageError
from marl_runtime.runs.metrics import Record


class LoggedValues:
    def __init__(self) -> None:
        self.waiting: Record = {}

    def add(self, name: str, value: Any) -> None:
        if not isinstance(name, str) or not name:
            raise UsageError(f"run.log takes a name and a number, but the name is {describe(name)}.")
        if (number := as_float(value, None)) is None:
            raise UsageError(f"run.log({name!r}, ...) takes one number, found {describe(value)}.")
        if math.isfinite(number):  # JSON has no others.
            self.waiting[name] = int(value) if isinstance(value, Integral) else number
        else:
            self.waiting.pop(name, None)

    def added_to(self, record: Record) -> Record:
        if taken := record.keys() & self.waiting.keys():
            raise UsageError(
                f"run.log cannot write {min(taken)!r}, which the run itself logs. Use another name."
            )
        return record | self.waiting
