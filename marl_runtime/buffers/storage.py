"""Preallocated tuples of tensors. Each field keeps its own shape and dtype."""

import math
from collections.abc import Callable
from typing import Any, Generic, TypeVar

import numpy as np
import torch
from torch import Tensor

from marl_runtime.capture.layouts import flatten, unflatten
from marl_runtime.envs.trees import map_tree
from marl_runtime.errors import UsageError
from marl_runtime.machine import FreeMemory, free_memory, in_units

CPU = torch.device("cpu")
Fields = TypeVar("Fields", bound=tuple)
"""Nested tuples whose leaves are tensors or None."""


def map_tensors(function: Callable[[Tensor], Tensor], fields: Fields) -> Fields:
    return map_tree(lambda leaf: None if leaf is None else function(leaf), fields)


def tensors_of(fields: tuple | dict) -> list[Tensor]:
    found = []
    for field in fields.values() if isinstance(fields, dict) else fields:
        if isinstance(field, tuple | dict):
            found += tensors_of(field)
        elif field is not None:
            found.append(field)
    return found


def bytes_of(fields: tuple) -> int:
    return sum(tensor.nbytes for tensor in tensors_of(fields))


def require_memory(size: int, device: torch.device, what: str, remedy: str) -> None:
    on_gpu = device.type == "cuda"
    free = FreeMemory(torch.cuda.mem_get_info(device)[0], f"on {device}") if on_gpu else free_memory()
    if size > free.size:
        raise UsageError(f"{what} needs {in_units(size)}, but {free}. {remedy}")


class Storage(Generic[Fields]):
    """`blank`'s fields, with the `leading` axes in front. They lie on the CPU, and NumPy indexes them."""

    def __init__(self, blank: Fields, *leading: int) -> None:
        self.fields = map_tensors(lambda x: x.new_zeros((*leading, *x.shape)), blank)
        self._arrays = [tensor.numpy() for tensor in tensors_of(self.fields)]
        self._layout = flatten(self.fields, [])

    def write(self, rows: int | np.ndarray, values: Fields) -> None:
        for array, value in zip(self._arrays, tensors_of(values), strict=True):
            array[rows] = value.numpy()

    def gather(self, rows: np.ndarray) -> Fields:
        """The fields at `rows`, which may have any shape."""
        return unflatten(self._layout, (torch.from_numpy(array.take(rows, 0)) for array in self._arrays))

    def save(self, filled: int) -> list[Any]:
        """The first `filled` rows, as arrays that share this memory, so that saving copies nothing."""
        return [array[:filled] for array in self._arrays]

    def load(self, saved: list[Any]) -> None:
        for array, rows in zip(self._arrays, saved, strict=True):
            array[: len(rows)] = rows


def chunked(x: Tensor, length: int) -> Tensor:
    """(T, E, ...) cut into runs of `length` steps, (length, runs * E, ...). Zeros pad the last run."""
    runs = math.ceil(len(x) / length)
    if padding := runs * length - len(x):
        x = torch.cat([x, x.new_zeros((padding, *x.shape[1:]))])
    return x.unflatten(0, (runs, length)).transpose(0, 1).flatten(1, 2)
