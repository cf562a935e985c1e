"""Nested tuples, lists, dicts and partial functions, apart from the tensors that they hold."""

from collections.abc import Iterator
from functools import partial
from typing import Any

from torch import Tensor


def flatten(value: Any, tensors: list[Tensor]) -> Any:
    """Appends the tensors to the list. Returns their layout, which holds their shapes and all else."""
    if isinstance(value, Tensor):
        tensors.append(value)
        return Tensor, value.shape, value.dtype
    if isinstance(value, tuple | list):
        return type(value), *[flatten(each, tensors) for each in value]
    if isinstance(value, dict):
        return dict, tuple(value), flatten([*value.values()], tensors)
    if isinstance(value, partial):
        return partial, flatten((value.func, value.args, value.keywords), tensors)
    return None, value


def unflatten(layout: Any, tensors: Iterator[Tensor]) -> Any:
    kind = layout[0]
    if kind is Tensor:
        return next(tensors)
    if kind is None:
        return layout[1]
    if kind is dict:
        return dict(zip(layout[1], unflatten(layout[2], tensors), strict=True))
    if kind is partial:
        function, args, keywords = unflatten(layout[1], tensors)
        return partial(function, *args, **keywords)
    return getattr(kind, "_make", kind)([unflatten(each, tensors) for each in layout[1:]])
