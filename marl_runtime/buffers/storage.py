"""Preallocated tuples of tensors. Each field keeps its own shape and dtype."""

import math
from collections.abc import Callable
from typing import Any, Generic, TypeVar

import torch
from torch import Tensor

from marl_runtime.envs.trees import map_tree
from marl_runtime.errors import UsageError
from marl_runtime.machine import FreeMemory, free_memory, in_units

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
    """`blank`'s fields, with the `leading` axes in front."""

    def __init__(self, blank: Fields, *leading: int) -> None:
        self.fields = map_tensors(lambda x: x.new_zeros((*leading, *x.shape)), blank)
        self._tensors = tensors_of(self.fields)

    def write(self, index: int, values: Fields) -> None:
        for tensor, value in zip(self._tensors, tensors_of(values), strict=True):
            tensor[index] = value

    def scatter(self, rows: Tensor, values: Fields) -> None:
        for tensor, value in zip(self._tensors, tensors_of(values), strict=True):
            tensor.index_copy_(0, rows, value)

    def gather(self, rows: Tensor) -> Fields:
        """The fields at `rows`, which may have any shape."""
        flat = rows.flatten()
        return map_tensors(lambda x: x.index_select(0, flat).unflatten(0, rows.shape), self.fields)

    def save(self, filled: int) -> list[Any]:
        """The first `filled` rows, as arrays that share this memory, so that saving copies nothing."""
        return [tensor[:filled].cpu().numpy() for tensor in self._tensors]

    def load(self, saved: list[Any]) -> None:
        for tensor, rows in zip(self._tensors, saved, strict=True):
            tensor[: len(rows)] = torch.from_numpy(rows)


def chunked(x: Tensor, length: int) -> Tensor:
    """(T, E, ...) cut into runs of `length` steps, (length, runs * E, ...). Zeros pad the last run."""
    runs = math.ceil(len(x) / length)
    if padding := runs * length - len(x):
        x = torch.cat([x, x.new_zeros((padding, *x.shape[1:]))])
    return x.unflatten(0, (runs, length)).transpose(0, 1).flatten(1, 2)
