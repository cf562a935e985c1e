"""Marks for the functions through which captured code meets Python values that change."""

from collections.abc import Callable
from functools import partial, wraps
from typing import ParamSpec, TypeVar

import torch
from torch import Tensor

from marl_runtime.capture.layouts import flatten
from marl_runtime.capture.recording import active, collecting_told

Arguments = ParamSpec("Arguments")
Value = TypeVar("Value")


def varying(function: Callable[Arguments, float]) -> Callable[Arguments, Tensor]:
    """Its number comes as a float32 tensor on the CPU, which each repeat fills anew before it starts."""

    @wraps(function)
    def read(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Tensor:
        tensor = torch.empty((), dtype=torch.float32, device="cpu")
        if active.recorder is not None:
            active.recorder.varying.append((partial(function, *args, **kwargs), active.recorder.view(tensor)))
        with torch._C._DisableTorchDispatch():
            return tensor.fill_(function(*args, **kwargs))

    return read


def assumed(function: Callable[Arguments, Value]) -> Callable[Arguments, Value]:
    """Each of its results gets a recording of its own. Those and its arguments must be hashable."""

    @wraps(function)
    def ask(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Value:
        return function(*args, **kwargs)

    return ask


def afterwards(function: Callable[Arguments, None]) -> Callable[Arguments, None]:
    """It only takes note of its arguments, so a repeat may leave it until its end."""

    @wraps(function)
    def tell(*args: Arguments.args, **kwargs: Arguments.kwargs) -> None:
        if active.told is None:
            return function(*args, **kwargs)
        tensors: list[Tensor] = []
        layout = flatten(partial(function, *args, **kwargs), tensors)
        active.told += [x.detach().clone() for x in tensors]
        if active.recorder is not None:
            return active.recorder.afterwards.append(layout)
        with collecting_told():  # What it tells others in turn is no part of a recording.
            return function(*args, **kwargs)

    return tell


ASKS = assumed(float).__code__
MARKS = {ASKS, varying(float).__code__, afterwards(print).__code__}
