"""What was done to the inner envs by `call` and `set_attr`, so that `restore` can do it again."""

import pickle
from typing import Any, NamedTuple

import numpy as np

from marl_runtime.envs.vector.carried.packing import pack, same
from marl_runtime.errors import UsageError

MOST_BYTES_KEPT = 64_000_000


class Change(NamedTuple):
    time: int
    """How many steps and resets came before it."""
    method: str
    """Either `call` or `set_attr`."""
    name: str
    arguments: Any
    """The rest of the method's arguments, packed."""


class ChangeLog:
    def __init__(self) -> None:
        self.time = 0
        self.changes: list[Change] = []
        self.unrecorded: list[str] = []
        """The names of changes that a snapshot cannot hold."""
        self._size, self._next_pruning = 0, 0

    def record(self, method: str, name: str, arguments: tuple[Any, ...], replayed_steps: int) -> None:
        """`restore` plays the last `replayed_steps` again. Before those, only a last value counts."""
        try:
            change = Change(self.time, method, name, pack(arguments, name))
        except UsageError:
            change = None
        if change is None or self._size > MOST_BYTES_KEPT:
            self.unrecorded += [name] * (name not in self.unrecorded)
            return
        self.changes.append(change)
        self._size += _size(change)
        if len(self.changes) >= self._next_pruning:
            self._drop_overwritten(self.time - replayed_steps)
            self._next_pruning = 2 * len(self.changes)

    def state_dict(self) -> dict[str, Any]:
        changes = [tuple(change) for change in self.changes]
        return {"time": self.time, "changes": changes, "unrecorded": list(self.unrecorded)}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.time, self.unrecorded = state["time"], list(state["unrecorded"])
        self.changes = [Change(*change) for change in state["changes"]]
        self._size = sum(map(_size, self.changes))

    def _drop_overwritten(self, before: int) -> None:
        kept, overwritten = [], set[str]()
        for change in reversed(self.changes):
            if change.method == "call":
                overwritten.clear()  # It may have read the earlier values.
            elif change.name in overwritten:
                self._size -= _size(change)
                continue
            elif change.time < before:
                overwritten.add(change.name)
            kept.append(change)
        self.changes = kept[::-1]


class PendingChanges:
    """Hands out a snapshot's changes as its episodes are played again: each once to each env, in order."""

    def __init__(self, saved: ChangeLog, own: ChangeLog, num_envs: int) -> None:
        """An env that is restored to its `own` past has had those calls, and must not have them twice."""
        had = iter(change for change in own.changes if change.method == "call")
        self._changes = [
            change for change in saved.changes if change.method != "call" or not same(change, next(had, None))
        ]
        self._times = np.array([change.time for change in self._changes], np.int64)
        self._now, self._done = saved.time, np.zeros(num_envs, np.int64)

    def take(self, steps_ago: Any) -> tuple[list[Change], np.ndarray, np.ndarray] | None:
        """What was done up to `steps_ago`, (E,), and for each env the range of it that is still to do."""
        first = self._done
        self._done = np.maximum(first, np.searchsorted(self._times, self._now - steps_ago, side="right"))
        if not (is_due := self._done > first).any():
            return None
        offset = first[is_due].min()
        return self._changes[offset : self._done.max()], first - offset, self._done - offset


def _size(change: Change) -> int:
    return len(pickle.dumps(tuple(change)))
