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
from marl_runtime.capture.layouts import flatten
from marl_runtime.learners.losses import Loss, mean_weights
from marl_runtime.learners.optimiser import Optimiser
from marl_runtime.learners.thread_pool import ThreadPool, Work

# Sizes count the numbers that a forward pass reads and makes.
_SHARD_SIZE = 500_000
_GPU_SHARD_SIZE = 500_000_000
_SHARD_SIZE_PER_WEIGHT = 16
_MOST_COPIED_BYTES = 2**24
_LEAST_SIZE_FOR_THREADS = 100_000  # In smaller shards, threads mostly wait for the interpreter.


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


class _Gradients:
    """Differentiates one network's loss. Its data stays at one place in memory, so that this is captured."""

    def __init__(self, optimiser: Optimiser) -> None:
        self._optimiser, self.of_shard = optimiser, Captured(self._of_shard)
        self._data: tuple[Any, ...] = ()

    def load(self, batches: tuple[Any, ...]) -> None:
        """Large tensors are not copied. Most are views of the rollout, and so stay where they are."""
        old, new = list[Tensor](), list[Tensor]()
        if flatten(self._data, old) == flatten(batches, new):
            pairs = [*zip(old, new, strict=True)]
            if all(kept.is_set_to(x) for kept, x in pairs if _is_large(x)):
                for kept, x in pairs:
                    kept.copy_(x)
                return
        self._data = map_tensors(lambda x: x if _is_large(x) else x.clone(), batches)

    def _of_shard(self, loss_of: Callable[..., Loss], minibatch: Tensor, shard: Tensor) -> tuple:
        """A shard's loss is a mean over that shard, so a plain `mean()` in a user's loss is right too."""
        share, batches = len(shard) / len(minibatch), []
        for whole in self._data:
            own = map_tensors(partial(_select_chunks, chunks=shard), whole)
            total = (own.loss_mask if share == 1 else _select_chunks(whole.loss_mask, minibatch)).sum()
            weights = mean_weights(own.loss_mask, total) / share
            batches.append(own._replace(weights=weights))
        loss, logs = loss_of(*batches)
        numbers = [x.reshape(()) if isinstance(x, Tensor) else loss.new_full((), x) for x in logs.values()]
        logged = torch.stack([*numbers, loss.new_ones(())]).detach() * share
        return self._optimiser.gradient(loss * share), logged, tuple(logs)


def _is_large(x: Tensor) -> bool:
    return x.is_cpu and x.nbytes > _MOST_COPIED_BYTES


class _Descent:
    """One task's way through its minibatches. The thread that ends the last shard takes the step."""

    def __init__(self, task: SGDTask, epochs: int, minibatches: int, gradients: _Gradients) -> None:
        self._task, self._gradients, self._minibatches = task, gradients, deque[Tensor]()
        gradients.load(task.batches)
        order = torch.randperm if minibatches > 1 else torch.arange
        for _ in range(epochs):
            chunks = order(task.chunks, device=task.optimiser.weights.device)
            self._minibatches += chunks.tensor_split(min(minibatches, task.chunks))
        size = math.ceil(task.chunks / minibatches)
        self._shards = min(math.ceil(size * task.chunk_size / shard_size(task.optimiser)), max(size - 1, 1))
        self.shard_size = size * task.chunk_size / self._shards
        self._norms: list[Tensor] = []
        self._logs: dict[tuple[str, ...], list[Tensor]] = defaultdict(list)
        """By the names that a shard logged: its numbers times its share, and then that share."""
        self._lock = threading.Lock()

    def mean_logs(self) -> dict[str, Tensor]:
        totals: dict[str, Any] = defaultdict(int)
        shares: dict[str, Any] = defaultdict(int)
        for names, logged in self._logs.items():
            *numbers, share = torch.stack(logged).sum(0)
            for name, number in zip(names, numbers, strict=True):
                totals[name], shares[name] = totals[name] + number, shares[name] + share
        means = {name: total / shares[name] for name, total in totals.items()}
        return means | {"grad_norm": torch.stack(self._norms).mean()}

    def next_shards(self) -> list[Work]:
        """The shards of the next minibatch; none at the end."""
        if not self._minibatches:
            return []
        minibatch = self._minibatches.popleft()
        self._results: dict[int, tuple] = {}
        shards = enumerate(minibatch.tensor_split(self._shards))
        return [partial(self._differentiate, minibatch, *numbered) for numbered in shards]

    def _differentiate(self, minibatch: Tensor, number: int, shard: Tensor) -> list[Work]:
        with torch.enable_grad():
            result = self._gradients.of_shard(self._task.loss, minibatch, shard)
        with self._lock:
            self._results[number] = result
            if len(self._results) < self._shards:
                return []
        gradients, logs, names = zip(*map(self._results.get, range(self._shards)), strict=True)
        for own, logged in zip(names, logs, strict=True):
            self._logs[own].append(logged)
        self._norms.append(self._task.optimiser.step(reduce(add, gradients)))
        return self.next_shards()


def _select_chunks(x: Tensor, chunks: Tensor) -> Tensor:
    # Torch copies whole rows only when it selects along the first axis.
    return x[0].index_select(0, chunks)[None] if len(x) == 1 else x.index_select(1, chunks)


class MinibatchSGD:
    def __init__(self, epochs: int, minibatches: int, threads: int) -> None:
        self._epochs, self._minibatches = epochs, minibatches
        self._pool = ThreadPool(threads)
        self._gradients: dict[Optimiser, _Gradients] = {}

    def fit(self, tasks: Sequence[SGDTask]) -> list[dict[str, Tensor]]:
        """For each task, the means over its steps of what its loss logs, and of its `grad_norm`."""
        self._gradients |= {
            x.optimiser: _Gradients(x.optimiser) for x in tasks if x.optimiser not in self._gradients
        }
        descents = [
            _Descent(task, self._epochs, self._minibatches, self._gradients[task.optimiser]) for task in tasks
        ]
        shards = [shard for descent in descents for shard in descent.next_shards()]
        alone = max(descent.shard_size for descent in descents) < _LEAST_SIZE_FOR_THREADS
        self._pool.run(shards, alone)
        return [descent.mean_logs() for descent in descents]

    def close(self) -> None:
        self._pool.close()
