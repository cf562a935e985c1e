"""Layer normalisation over the last axis. On short rows, torch spends most of its time between them."""

from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from marl_runtime.capture import launch
from marl_runtime.compiled import compiled
from marl_runtime.networks.kernels.fallback import gradients_by_torch, needs_torch
from marl_runtime.networks.kernels.functions import ONE, ZERO
from marl_runtime.networks.kernels.products import count_parts, rows_of_part, summed_parts
from marl_runtime.networks.kernels.tile import add_freely, floats_at

EPSILON = 1e-5
_ROWS, _LEAST_ROWS_PER_PART, _PRODUCTS_PER_NUMBER = 48, 256, 32


@compiled
def _forward(
    x_at: int, weight_at: int, bias_at: int, y_at: int, moments_at: int,
    rows: int, width: int, part: int, parts: int,
) -> None:  # fmt: skip
    """The moments are each row's mean and the inverse of its standard deviation."""
    x, y, moments = (
        floats_at(x_at, (rows, width)),
        floats_at(y_at, (rows, width)),
        floats_at(moments_at, (rows, 2)),
    )
    weight, bias, share = (
        floats_at(weight_at, (width,)),
        floats_at(bias_at, (width,)),
        ONE / np.float32(width),
    )
    begin, end = rows_of_part(rows, part, parts)
    for first in range(begin, end, _ROWS):
        block = range(first, min(first + _ROWS, end))  # In three passes, no row waits for its own sums.
        for i in block:
            total = ZERO
            for j in range(width):
                total = add_freely(total, x[i, j])
            moments[i, 0] = total * share
        for i in block:
            mean, total = moments[i, 0], ZERO
            for j in range(width):
                total = add_freely(total, (x[i, j] - mean) * (x[i, j] - mean))
            moments[i, 1] = ONE / np.sqrt(total * share + np.float32(EPSILON))
        for i in block:
            mean, gain = moments[i, 0], moments[i, 1]
            for j in range(width):
                y[i, j] = (x[i, j] - mean) * gain * weight[j] + bias[j]


@compiled
def _backward(
    x_at: int, weight_at: int, moments_at: int, d_y_at: int, d_x_at: int, d_trained_at: int,
    rows: int, width: int, part: int, parts: int,
) -> None:  # fmt: skip
    x, d_x, d_y = (
        floats_at(x_at, (rows, width)),
        floats_at(d_x_at, (rows, width)),
        floats_at(d_y_at, (rows, width)),
    )
    weight, moments, share = (
        floats_at(weight_at, (width,)),
        floats_at(moments_at, (rows, 2)),
        ONE / np.float32(width),
    )
    d_trained = floats_at(d_trained_at, (parts, 2, width))[part]
    d_trained[:] = ZERO
    for i in range(*rows_of_part(rows, part, parts)):
        mean, gain, plain, along = moments[i, 0], moments[i, 1], ZERO, ZERO
        for j in range(width):
            d_normed = d_y[i, j] * weight[j]
            plain, along = add_freely(plain, d_normed), add_freely(along, d_normed * (x[i, j] - mean))
        for j in range(width):
            d_trained[0, j] += d_y[i, j] * (x[i, j] - mean) * gain
            d_trained[1, j] += d_y[i, j]
        plain, along = plain * share, along * share * gain * gain
        for j in range(width):
            d_x[i, j] = gain * (d_y[i, j] * weight[j] - plain - (x[i, j] - mean) * along)


def _sizes(x: Tensor) -> tuple[int, int, int]:
    """Rows, width and parts."""
    rows = x.numel() // x.shape[-1]
    return rows, x.shape[-1], count_parts(rows, _LEAST_ROWS_PER_PART, _PRODUCTS_PER_NUMBER * x.numel())


def _by_torch(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    return functional.layer_norm(x, weight.shape, weight, bias, EPSILON)


class _LayerNorm(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        rows, width, parts = _sizes(x)
        y, moments = x.new_empty(x.shape), x.new_empty(rows, 2)
        launch(_forward, (x, weight, bias), (y, moments), rows, width, parts=parts)
        ctx.save_for_backward(x, weight, bias, moments)
        return y

    @staticmethod
    def backward(ctx: Any, d_y: Tensor) -> tuple[Tensor | None, ...]:
        x, weight, bias, moments = ctx.saved_tensors
        if needs_torch(d_y):
            return (*gradients_by_torch(_by_torch, (x, weight, bias), ctx.needs_input_grad, d_y),)
        rows, width, parts = _sizes(x)
        d_x, d_trained = x.new_empty(x.shape), x.new_empty(parts, 2, width)
        launch(_backward, (x, weight, moments, d_y), (d_x, d_trained), rows, width, parts=parts)
        return d_x, *summed_parts(d_trained)


layer_norm = _LayerNorm.apply
