"""Epochs of minibatch descent for several networks at once.

A minibatch is cut into shards whose gradients are summed in order. That bounds the memory of an update, and
lets threads share the work while the result stays the same for any number of them.
"""

import math
import threading
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial, reduce
from operator import add
from typing import Any

import torch
from torch import Tensor

from marl_runtime.buffers.storage import map_tensors, tensors_of
from marl_runtime.learners.losses import mean_weights
from marl_runtime.learners.optimiser import Optimiser
from marl_runtime.learners.thread_pool import ThreadPool, Work

# Sizes count the numbers that a forward pass reads and makes.
_SHARD_SIZE = 800_000
_GPU_SHARD_SIZE = 500_000_000
_SHARD_SIZE_PER_WEIGHT = 16
_LEAST_SIZE_FOR_THREADS = 150_000  # In smaller shards, threads mostly wait for the interpreter.


@dataclass(frozen=True)
class SGDTask:
    optimiser: Optimiser
    data: Any
    """A named tuple of tensors (L, C, ...): C chunks of L steps. It has a `loss_mask`."""
    loss: Callable[[Any, Tensor], tuple[Tensor, Tensor]]
    """From a shard of the data and its rows' weights: the loss, and a vector of weighted sums to log."""
    hidden_size: int
    """Hidden units that one step of one chunk passes through."""

    @property
    def chunks(self) -> int:
        return self.data.loss_mask.shape[1]

    @property
    def chunk_size(self) -> float:
        inputs = sum(tensor.numel() for tensor in tensors_of(self.data)) / self.chunks
        return inputs + self.hidden_size * len(self.data.loss_mask)


def shard_size(optimiser: Optimiser) -> int:
    if not optimiser.weights.is_cpu:
        return _GPU_SHARD_SIZE
    return max(_SHARD_SIZE, _SHARD_SIZE_PER_WEIGHT * len(optimiser.weights))


class _Descent:
    """One task's way through its minibatches. The thread that ends the last shard takes the step."""

    def __init__(self, task: SGDTask, epochs: int, minibatches: int, progress: float) -> None:
        self._task, self._progress = task, progress
        self._minibatches: deque[Tensor | None] = deque([None] * epochs if minibatches == 1 else [])
        for _ in range(epochs if minibatches > 1 else 0):
            order = torch.randperm(task.chunks, device=task.data.loss_mask.device)
            self._minibatches += order.tensor_split(min(minibatches, task.chunks))
        chunks = math.ceil(task.chunks / minibatches)
        self._shards = min(
            math.ceil(chunks * task.chunk_size / shard_size(task.optimiser)), max(chunks - 1, 1)
        )
        self.shard_size = chunks * task.chunk_size / self._shards
        self.logs: list[Tensor] = []
        self._lock = threading.Lock()

    def next_shards(self) -> list[Work]:
        """The shards of the next minibatch; none at the end."""
        if not self._minibatches:
            return []
        chunks, loss_mask = self._minibatches.popleft(), self._task.data.loss_mask
        total = (loss_mask if chunks is None else loss_mask.index_select(1, chunks)).sum()
        self._results: dict[int, tuple[Tensor, Tensor]] = {}
        return [partial(self._differentiate, shard, chunks, total) for shard in range(self._shards)]

    def _differentiate(self, shard: int, chunks: Tensor | None, total: Tensor) -> list[Work]:
        task, count = self._task, self._task.chunks if chunks is None else len(chunks)
        part = slice(count * shard // self._shards, count * (shard + 1) // self._shards)
        if chunks is None:
            data = map_tensors(lambda x: x[:, part], task.data)
        else:
            data = map_tensors(partial(_select_chunks, chunks=chunks[part]), task.data)
        with torch.enable_grad():
            loss, logged = task.loss(data, mean_weights(data.loss_mask, total))
        result = task.optimiser.gradient(loss), logged.detach()
        with self._lock:
            self._results[shard] = result
            if len(self._results) < self._shards:
                return []
        gradient, logged = (
            reduce(add, parts) for parts in zip(*map(self._results.get, range(self._shards)), strict=True)
        )
        self.logs.append(torch.cat([logged, task.optimiser.step(gradient, self._progress)[None]]))
        return self.next_shards()


def _select_chunks(x: Tensor, chunks: Tensor) -> Tensor:
    # Torch copies whole rows only when it selects along the first axis.
    return x[0].index_select(0, chunks)[None] if len(x) == 1 else x.index_select(1, chunks)


class MinibatchSGD:
    def __init__(self, epochs: int, minibatches: int, threads: int) -> None:
        self._epochs, self._minibatches = epochs, minibatches
        self._pool = ThreadPool(threads)

    def fit(self, tasks: Sequence[SGDTask], progress: float) -> list[Tensor]:
        """For each task, the means over its steps of what its loss logs, and then of its gradient's norm."""
        descents = [_Descent(task, self._epochs, self._minibatches, progress) for task in tasks]
        shards = [shard for descent in descents for shard in descent.next_shards()]
        alone = max(descent.shard_size for descent in descents) < _LEAST_SIZE_FOR_THREADS
        self._pool.run(shards, alone)
        return [torch.stack(descent.logs).mean(0) for descent in descents]

    def close(self) -> None:
        self._pool.close()
