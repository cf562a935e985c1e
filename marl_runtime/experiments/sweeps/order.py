"""Which run starts next on this machine."""

import math
from collections import deque
from collections.abc import Sequence


class Order:
    """First one seed of every setting, for an early picture of the grid. Then the slowest settings, so that
    the quick runs are left to fill the cores at the end. Runs are known by their index."""

    def __init__(self, settings: Sequence[str]) -> None:
        self._settings = settings
        self._waiting: dict[str, deque[int]] = {}
        for index, setting in enumerate(settings):
            self._waiting.setdefault(setting, deque()).append(index)
        self._seconds: dict[str, float] = {}
        """Of each setting that has begun. Until one of its runs ends, it may be the slowest."""

    def next(self) -> int | None:
        if not self._waiting:
            return None
        setting = max(self._waiting, key=lambda each: (each not in self._seconds, self._seconds.get(each, 0)))
        return self._waiting[setting][0]

    def started(self, index: int) -> None:
        setting = self._settings[index]
        self._seconds.setdefault(setting, math.inf)
        self._waiting[setting].remove(index)
        if not self._waiting[setting]:
            del self._waiting[setting]

    def ended(self, index: int, seconds: float) -> None:
        self._seconds[self._settings[index]] = seconds
