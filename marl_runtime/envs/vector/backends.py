"""Where shards run."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

import numpy as np

from marl_runtime.envs.contract import EnvSpec
from marl_runtime.envs.vector.arrays import EnvArrays
from marl_runtime.envs.vector.shard import Shard
from marl_runtime.errors import UsageError
from marl_runtime.machine import free_memory

# The storage itself, the frames that a step returns, and those of the step before.
_COPIES_OF_STORAGE = 3


class Backend(ABC):
    spec: EnvSpec
    storage: EnvArrays
    workers = 0
    closed = False

    @abstractmethod
    def run(self, method: str, *args: Any) -> dict[int, Any]:
        """Call a method of every `Shard`, and merge the answers."""

    def step(self, only: np.ndarray | None, work: Callable[[], None] | None) -> dict[int, Any]:
        """Run the shards' `step`, and `work` in this process: first, if they cannot be done at once."""
        if work:
            work()
        return self.run("step", only)

    @abstractmethod
    def close(self) -> None: ...


class InProcess(Backend):
    def __init__(self, factory: Callable[[], Any], spec: EnvSpec, num_envs: int) -> None:
        self.spec = spec
        self.storage = EnvArrays(spec, num_envs, np.zeros(storage_size(spec, num_envs), np.uint8))
        self._shard = Shard(factory, spec, self.storage, range(num_envs))

    def run(self, method: str, *args: Any) -> dict[int, Any]:
        return getattr(self._shard, method)(*args)

    def close(self) -> None:
        self.closed = True
        self._shard.close()


def storage_size(spec: EnvSpec, num_envs: int) -> int:
    """Bytes of `EnvArrays`. Refuses a batch that cannot fit in memory."""
    size = EnvArrays(spec, num_envs).size
    needed, free = _COPIES_OF_STORAGE * size, free_memory()
    if needed > free.size:
        raise UsageError(
            f"{spec.name}: {num_envs:,} envs need {needed / 1e9:,.3f} GB for observations, but {free}. "
            f"Use at most {num_envs * free.size // needed:,} envs."
        )
    return size
