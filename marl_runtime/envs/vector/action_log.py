"""The actions of each env's open and previous episodes, from which it is brought back to where it was."""

import hashlib
from collections import deque
from collections.abc import Iterable

import numpy as np

from marl_runtime.envs.vector.arrays import EnvArrays

# An episode that goes past either limit cannot be replayed.
MOST_STEPS_KEPT = 100_000
MOST_BYTES_KEPT = 128_000_000


class ActionLog:
    def __init__(self, storage: EnvArrays) -> None:
        self._storage = storage
        step_bytes = sum(bank.nbytes for bank in storage.actions.banks)
        self._steps: deque[list[np.ndarray]] = deque(
            maxlen=min(MOST_STEPS_KEPT, MOST_BYTES_KEPT // max(step_bytes, 1))
        )
        self.lengths = np.zeros(storage.ended.shape, np.int64)
        """(E,) steps of each open episode."""
        self.returns = np.zeros(storage.rewards.shape)
        """(A, E) rewards so far, which show a replay that went astray where observations do not."""
        self.previous_lengths, self.previous_returns = self.lengths.copy(), self.returns.copy()
        """The same of the episode before each open one. Zeros where there was none."""

    def clear(self) -> None:
        self._steps.clear()
        self.lengths[:] = self.previous_lengths[:] = self.returns[:] = self.previous_returns[:] = 0

    def record(self, only: np.ndarray | None) -> None:
        """Note the step that is in storage, taken by every env or by `only` some."""
        storage = self._storage
        self._steps.append([bank.copy() for bank in storage.actions.banks])
        self.lengths += 1 if only is None else only
        self.returns += storage.rewards
        if np.count_nonzero(storage.ended):
            for now, previous in (
                (self.lengths, self.previous_lengths),
                (self.returns, self.previous_returns),
            ):
                np.copyto(previous, now, where=storage.ended)
                np.copyto(now, 0, where=storage.ended)
            for _ in range(len(self._steps) - (self.lengths + self.previous_lengths).max()):
                self._steps.popleft()

    def actions(self) -> list[np.ndarray] | None:
        """Per bank (T, leaves, E, ...), up to the latest step. None if an open episode is longer than T."""
        if self.lengths.max() > len(self._steps):
            return None
        return [np.stack(bank) for bank in zip(*self._steps, strict=True)]

    def previous(self) -> dict[str, np.ndarray]:
        """The previous episodes that `actions` reaches back to. The others have length 0."""
        kept = self.lengths + self.previous_lengths <= len(self._steps)
        return {"lengths": self.previous_lengths * kept, "returns": self.previous_returns.copy()}

    def recall(self, actions: list[np.ndarray], previous: dict[str, np.ndarray]) -> None:
        """Take back the previous episodes, after the open ones have been replayed."""
        self._steps.clear()
        self._steps.extend([bank.copy() for bank in step] for step in zip(*actions, strict=True))
        self.previous_lengths[:], self.previous_returns[:] = previous["lengths"], previous["returns"]


def fingerprint(arrays: Iterable[np.ndarray]) -> str:
    digest = hashlib.blake2b(digest_size=16)
    for array in arrays:
        digest.update(array.tobytes())
    return digest.hexdigest()
