"""Buffers lie in the CPU's memory. What a GPU needs of them, and what it answers, crosses in one piece."""

from typing import TypeVar

import torch
from torch import Tensor

from marl_runtime.capture.layouts import flatten, unflatten

Nested = TypeVar("Nested")


def upload(value: Nested, device: torch.device) -> Nested:
    """`value` with its tensors on `device`. It does not wait for the device."""
    return value if device.type == "cpu" else _move(value, device)


def download(value: Nested, device: torch.device) -> Nested:
    """`value`, which was computed on `device`, with its tensors on the CPU."""
    return value if device.type == "cpu" else _move(value, torch.device("cpu"))


def _move(value: Nested, target: torch.device) -> Nested:
    tensors: list[Tensor] = []
    layout, to_cpu = flatten(value, tensors), target.type == "cpu"
    # The widest types come first, so that each begins at a multiple of its size.
    places = sorted(
        (i for i, x in enumerate(tensors) if x.is_cpu != to_cpu), key=lambda i: -tensors[i].itemsize
    )
    if places:
        flat = [
            tensors[i].contiguous().as_strided([tensors[i].numel()], [1]).view(torch.uint8) for i in places
        ]
        packed = torch.cat(flat).to(target, non_blocking=not to_cpu)
        for i, piece in zip(places, packed.split([*map(len, flat)]), strict=True):
            tensors[i] = piece.view(tensors[i].dtype).view(tensors[i].shape)
    return unflatten(layout, iter(tensors))
