"""Epochs of minibatch descent for several networks at once.

A minibatch is cut into shards whose gradients are summed in order. That bounds the memory of an update, and
lets threads share the work while the result stays the same for any number of them.
"""

import math
import threading
from collections import defaultdict, deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial, reduce
from operator import add
from typing import Any

import torch
from torch import Tensor

from marl_runtime.buffers.storage import map_tensors, tensors_of
from marl_runtime.capture import Captured
from marl_runtime.learners.losses import Loss, mean_weights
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
    batches: tuple[Any, ...]
    """Named tuples of tensors (L, C, ...): C chunks of L steps. Each has a `loss_mask`, and `weights`."""
    loss: Callable[..., Loss]
    """From a shard of each batch, with weights that make a mean of its rows."""
    hidden_size: int
    """Hidden units that one step of one chunk passes through."""

    @property
    def chunks(self) -> int:
        return self.batches[0].loss_mask.shape[1]

    @property
    def chunk_size(self) -> float:
        inputs = sum(tensor.numel() for tensor in tensors_of(self.batches)) / self.chunks
        return inputs + self.hidden_size * len(self.batches[0].loss_mask)


def shard_size(optimiser: Optimiser) -> int:
    if not optimiser.weights.is_cpu:
        return _GPU_SHARD_SIZE
    return max(_SHARD_SIZE, _SHARD_SIZE_PER_WEIGHT * len(optimiser.weights))


class _Descent:
    """One task's way through its minibatches. The thread that ends the last shard takes the step."""

    def __init__(self, task: SGDTask, epochs: int, minibatches: int, gradient: Captured) -> None:
        self._task, self._gradient = task, gradient
        self._minibatches: deque[Tensor | None] = deque([None] * epochs if minibatches == 1 else [])
        for _ in range(epochs if minibatches > 1 else 0):
            order = torch.randperm(task.chunks, device=task.optimiser.weights.device)
            self._minibatches += order.tensor_split(min(minibatches, task.chunks))
        chunks = math.ceil(task.chunks / minibatches)
        self._shards = min(
            math.ceil(chunks * task.chunk_size / shard_size(task.optimiser)), max(chunks - 1, 1)
        )
        self.shard_size = chunks * task.chunk_size / self._shards
        self._names: list[str] = []
        self._logs: list[Tensor] = []
        self._lock = threading.Lock()

    def mean_logs(self) -> dict[str, Tensor]:
        return dict(zip([*self._names, "grad_norm"], torch.stack(self._logs).mean(0), strict=True))

    def next_shards(self) -> list[Work]:
        """The shards of the next minibatch; none at the end."""
        if not self._minibatches:
            return []
        chunks, masks = self._minibatches.popleft(), (batch.loss_mask for batch in self._task.batches)
        totals = [(mask if chunks is None else mask.index_select(1, chunks)).sum() for mask in masks]
        self._results: dict[int, list[Tensor]] = {}
        return [partial(self._differentiate, shard, chunks, totals) for shard in range(self._shards)]

    def _differentiate(self, shard: int, chunks: Tensor | None, totals: list[Tensor]) -> list[Work]:
        task, count = self._task, self._task.chunks if chunks is None else len(chunks)
        part = slice(count * shard // self._shards, count * (shard + 1) // self._shards)
        share = (part.stop - part.start) / count
        if chunks is None:
            batches = map_tensors(lambda x: x[:, part], task.batches)
        else:
            batches = map_tensors(partial(_select_chunks, chunks=chunks[part]), task.batches)
        with torch.enable_grad():
            *result, self._names = self._gradient(task.loss, task.optimiser, batches, totals, share)
        with self._lock:
            self._results[shard] = result
            if len(self._results) < self._shards:
                return []
        gradient, logged = (
            reduce(add, parts) for parts in zip(*map(self._results.get, range(self._shards)), strict=True)
        )
        self._logs.append(torch.cat([logged, task.optimiser.step(gradient)[None]]))
        return self.next_shards()


def _shard_gradient(
    loss_of: Callable[..., Loss], optimiser: Optimiser, batches: tuple, totals: list[Tensor], share: float
) -> tuple[Tensor, Tensor, list[str]]:
    """A shard's loss is a mean over that shard, so a plain `mean()` in a user's loss is right too."""
    weights = (mean_weights(x.loss_mask, total) / share for x, total in zip(batches, totals, strict=True))
    loss, logs = loss_of(*(x._replace(weights=own) for x, own in zip(batches, weights, strict=True)))
    return optimiser.gradient(loss * share), torch.stack([*logs.values()]).detach() * share, [*logs]


def _select_chunks(x: Tensor, chunks: Tensor) -> Tensor:
    # Torch copies whole rows only when it selects along the first axis.
    return x[0].index_select(0, chunks)[None] if len(x) == 1 else x.index_select(1, chunks)


class MinibatchSGD:
    def __init__(self, epochs: int, minibatches: int, threads: int) -> None:
        self._epochs, self._minibatches = epochs, minibatches
        self._pool = ThreadPool(threads)
        self._gradients: dict[Optimiser, Captured] = defaultdict(partial(Captured, _shard_gradient))

    def fit(self, tasks: Sequence[SGDTask]) -> list[dict[str, Tensor]]:
        """For each task, the means over its steps of what its loss logs, and of its `grad_norm`."""
        descents = [
            _Descent(task, self._epochs, self._minibatches, self._gradients[task.optimiser]) for task in tasks
        ]
        shards = [shard for descent in descents for shard in descent.next_shards()]
        alone = max(descent.shard_size for descent in descents) < _LEAST_SIZE_FOR_THREADS
        self._pool.run(shards, alone)
        return [descent.mean_logs() for descent in descents]

    def close(self) -> None:
        self._pool.close()
