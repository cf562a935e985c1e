"""Epochs of minibatch descent for several networks at once.

A minibatch is cut into shards whose gradients are summed in order. That bounds the memory of an update, and
lets threads share the work while the result stays the same for any number of them.
"""

import math
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor

from marl_runtime.buffers.storage import map_tensors, tensors_of
from marl_runtime.learners.losses import mean_weights
from marl_runtime.learners.optimiser import Optimiser

# Sizes count the numbers that a forward pass reads and makes.
_SHARD_SIZE = 500_000
_GPU_SHARD_SIZE = 500_000_000
_SHARD_SIZE_PER_WEIGHT = 16
_LEAST_SIZE_FOR_THREADS = 150_000  # In smaller shards, threads mostly wait for the interpreter.


@dataclass(frozen=True)
class Job:
    optimiser: Optimiser
    data: Any
    """A named tuple of tensors (L, C, ...): C chunks of L steps. `data.counted` marks the rows that count."""
    loss: Callable[[Any, Tensor], tuple[Tensor, Tensor]]
    """From a shard of the data and its rows' weights: the loss, and a vector of weighted sums to log."""
    hidden_size: int
    """Hidden units that one step of one chunk passes through."""

    @property
    def chunks(self) -> int:
        return self.data.counted.shape[1]

    @property
    def chunk_size(self) -> float:
        inputs = sum(tensor.numel() for tensor in tensors_of(self.data)) / self.chunks
        return inputs + self.hidden_size * len(self.data.counted)


def shard_size(optimiser: Optimiser) -> int:
    if not optimiser.weights.is_cpu:
        return _GPU_SHARD_SIZE
    return max(_SHARD_SIZE, _SHARD_SIZE_PER_WEIGHT * len(optimiser.weights))


@dataclass(frozen=True)
class _Shard:
    job: int
    data: Any
    weights: Tensor
    size: float


def _shards(index: int, job: Job, chunks: Tensor) -> list[_Shard]:
    if not len(chunks):
        return []
    size, total = len(chunks) * job.chunk_size, job.data.counted.index_select(1, chunks).sum()
    parts = chunks.tensor_split(min(math.ceil(size / shard_size(job.optimiser)), len(chunks)))
    data = [map_tensors(partial(torch.index_select, dim=1, index=part), job.data) for part in parts]
    return [_Shard(index, part, mean_weights(part.counted, total), size / len(parts)) for part in data]


class Fitter:
    def __init__(self, epochs: int, minibatches: int, threads: int) -> None:
        self._epochs, self._minibatches = epochs, minibatches
        self._pool = None
        if threads > 1:
            self._pool = ThreadPoolExecutor(threads, "fit", torch.set_num_threads, (torch.get_num_threads(),))

    def fit(self, jobs: Sequence[Job], progress: float) -> list[Tensor]:
        """For each job, the means over its steps of what its loss logs, and then of its gradient's norm."""
        logs: list[list[Tensor]] = [[] for _ in jobs]
        shards: list[_Shard] = []
        for _ in range(self._epochs):
            for minibatch in zip(*map(self._split, jobs), strict=True):
                if self._minibatches > 1 or not shards:
                    shards = [s for i, job in enumerate(jobs) for s in _shards(i, job, minibatch[i])]
                for index, (gradient, logged) in self._sum_gradients(jobs, shards).items():
                    norm = jobs[index].optimiser.step(gradient, progress)
                    logs[index].append(torch.cat([logged, norm[None]]))
        return [torch.stack(log).mean(0) for log in logs]

    def close(self) -> None:
        if self._pool is not None:
            self._pool.shutdown()

    def _split(self, job: Job) -> Sequence[Tensor]:
        order = torch.randperm if self._minibatches > 1 else torch.arange
        return order(job.chunks, device=job.data.counted.device).tensor_split(self._minibatches)

    def _sum_gradients(self, jobs: Sequence[Job], shards: list[_Shard]) -> dict[int, tuple[Tensor, Tensor]]:
        def differentiate(shard: _Shard) -> tuple[Tensor, Tensor]:
            job = jobs[shard.job]
            with torch.enable_grad():
                loss, logged = job.loss(shard.data, shard.weights)
                return job.optimiser.gradient(loss), logged.detach()

        large = sum(shard.size >= _LEAST_SIZE_FOR_THREADS for shard in shards)
        results = (
            self._pool.map(differentiate, shards) if self._pool and large > 1 else map(differentiate, shards)
        )
        sums: dict[int, tuple[Tensor, Tensor]] = {}
        for shard, (gradient, logged) in zip(shards, results, strict=True):
            if shard.job in sums:
                gradient, logged = sums[shard.job][0] + gradient, sums[shard.job][1] + logged
            sums[shard.job] = gradient, logged
        return sums
