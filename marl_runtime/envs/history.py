"""The actions of the open episodes, from which an env is brought back to where it was."""

import hashlib
from collections import deque
from collections.abc import Iterable

import numpy as np

from marl_runtime.envs.storage import Storage

# An episode that goes past either limit cannot be replayed.
MOST_STEPS_KEPT = 100_000
MOST_BYTES_KEPT = 128_000_000


class History:
    def __init__(self, storage: Storage) -> None:
        self._storage = storage
        step_bytes = sum(bank.nbytes for bank in storage.actions.banks)
        self._steps: deque[list[np.ndarray]] = deque(
            maxlen=min(MOST_STEPS_KEPT, MOST_BYTES_KEPT // max(step_bytes, 1))
        )
        self.lengths = np.zeros(storage.ended.shape, np.int64)
        """(E,) steps of each open episode."""
        self.returns = np.zeros(storage.rewards.shape)
        """(A, E) rewards so far, which show a replay that went astray where observations do not."""

    def clear(self) -> None:
        self._steps.clear()
        self.lengths[:] = 0
        self.returns[:] = 0

    def record(self, only: np.ndarray | None) -> None:
        """Note the step that is in storage, taken by every env or by `only` some."""
        storage = self._storage
        self._steps.append([bank.copy() for bank in storage.actions.banks])
        self.lengths += 1 if only is None else only
        self.returns += storage.rewards
        if np.count_nonzero(storage.ended):
            self.lengths[storage.ended] = 0
            self.returns[:, storage.ended] = 0
            for _ in range(len(self._steps) - self.lengths.max()):
                self._steps.popleft()

    def actions(self) -> list[np.ndarray] | None:
        """Per bank (T, leaves, E, ...), T being the longest open episode. None if that is too long."""
        if self.lengths.max() > len(self._steps):
            return None
        return [np.stack(bank) for bank in zip(*self._steps, strict=True)]


def fingerprint(arrays: Iterable[np.ndarray]) -> str:
    digest = hashlib.blake2b(digest_size=16)
    for array in arrays:
        digest.update(array.tobytes())
    return digest.hexdigest()
