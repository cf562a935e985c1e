"""A linear layer with its activation, a few rows at a time so that they stay in the cache."""

from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from marl_runtime.capture import launch
from marl_runtime.compiled import compiled
from marl_runtime.networks.kernels.fallback import gradients_by_torch, needs_torch
from marl_runtime.networks.kernels.functions import ONE, ZERO, tanh
from marl_runtime.networks.kernels.products import (
    add_outer_products,
    add_rows,
    aligned,
    count_parts,
    multiply,
    pack,
    rows_of_part,
    summed_parts,
)
from marl_runtime.networks.kernels.tile import LANES, floats_at

FUSED = {"none": 0, "tanh": 1, "relu": 2}
_TANH, _RELU = FUSED["tanh"], FUSED["relu"]
_ROWS, _LEAST_ROWS_PER_PART = 96, 256


@compiled
def _forward(
    x_at: int, weight_at: int, bias_at: int, y_at: int,
    rows: int, inputs: int, outputs: int, activation: int, part: int, parts: int,
) -> None:  # fmt: skip
    x, y = floats_at(x_at, (rows, inputs)), floats_at(y_at, (rows, outputs))
    weight, bias = (
        pack(floats_at(weight_at, (outputs, inputs)), np.bool_(True)),
        floats_at(bias_at, (1, outputs)),
    )
    begin, end = rows_of_part(rows, part, parts)
    for first in range(begin, end, _ROWS):
        block = slice(first, min(first + _ROWS, end))
        multiply(x[block], np.bool_(False), weight, bias, y[block])
        flat = y[block].reshape(-1)
        if activation == _TANH:
            for i in range(len(flat)):
                flat[i] = tanh(flat[i])
        elif activation == _RELU:
            for i in range(len(flat)):
                flat[i] = ZERO if flat[i] < ZERO else flat[i]


@compiled
def _backward(
    x_at: int, weight_at: int, y_at: int, d_y_at: int, d_x_at: int, d_weight_at: int, d_bias_at: int,
    rows: int, inputs: int, outputs: int, activation: int, transposed: int, part: int, parts: int,
) -> None:  # fmt: skip
    """Each part has its own gradients of the weight and the bias. What is not wanted has the address 0."""
    x, d_x = floats_at(x_at, (rows, inputs)), floats_at(d_x_at, (rows, inputs))
    y, d_y = floats_at(y_at, (rows, outputs)), floats_at(d_y_at, (rows, outputs))
    d_weight = floats_at(d_weight_at, (parts, inputs, outputs) if transposed else (parts, outputs, inputs))[
        part
    ]
    d_bias = floats_at(d_bias_at, (parts, outputs))[part]
    if d_weight_at:
        d_weight[:], d_bias[:] = ZERO, ZERO
    weight = pack(floats_at(weight_at, (outputs if d_x_at else 0, inputs)), np.bool_(False))
    zeros, scratch = np.zeros((1, inputs), np.float32), aligned(_ROWS * outputs)
    begin, end = rows_of_part(rows, part, parts)
    for first in range(begin, end, _ROWS):
        block = slice(first, min(first + _ROWS, end))
        d_sum = d_y[block]
        if activation:
            arriving, output = d_sum.reshape(-1), y[block].reshape(-1)
            if activation == _TANH:
                for i in range(len(output)):
                    scratch[i] = arriving[i] * (ONE - output[i] * output[i])
            else:
                for i in range(len(output)):
                    passed = arriving[i]
                    scratch[i] = ZERO if output[i] <= ZERO else passed
            d_sum = scratch[: len(output)].reshape(d_sum.shape)
        if d_weight_at:
            left, right = (x[block], d_sum) if transposed else (d_sum, x[block])
            add_outer_products(left, right, d_weight)
            add_rows(d_sum, d_bias)
        if d_x_at:
            multiply(d_sum, np.bool_(False), weight, zeros, d_x[block])


def _sizes(x: Tensor, weight: Tensor) -> tuple[int, int, int, int]:
    """Rows, inputs, outputs and parts."""
    outputs, inputs = weight.shape
    rows = x.numel() // inputs
    return rows, inputs, outputs, count_parts(rows, _LEAST_ROWS_PER_PART, rows * inputs * outputs)


def _run(x: Tensor, weight: Tensor, bias: Tensor, activation: int) -> Tensor:
    rows, inputs, outputs, parts = _sizes(x, weight)
    y = x.new_empty((*x.shape[:-1], outputs))
    launch(_forward, (x, weight, bias), (y,), rows, inputs, outputs, activation, parts=parts)
    return y


def _by_torch(activation: int, x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    y = functional.linear(x, weight, bias)
    return y.tanh() if activation == _TANH else y.relu() if activation == _RELU else y


class _Dense(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor, activation: int) -> Tensor:
        ctx.activation = activation
        y = _run(x, weight, bias, activation)
        # As in torch, only an activation needs its output to be left as it is.
        ctx.save_for_backward(x, weight, bias, y if activation else None)
        return y

    @staticmethod
    def backward(ctx: Any, d_y: Tensor) -> tuple[Tensor | None, ...]:
        (x, weight, bias, y), wanted = ctx.saved_tensors, ctx.needs_input_grad
        if needs_torch(d_y):
            return (*gradients_by_torch(partial(_by_torch, ctx.activation), (x, weight, bias), wanted, d_y),)
        rows, inputs, outputs, parts = _sizes(x, weight)
        transposed = inputs % LANES > 0 and inputs < 2 * outputs  # The axis that fills vectors goes last.
        d_x, d_weight, d_bias = x.new_empty(x.shape) if wanted[0] else None, None, None
        if wanted[1] or wanted[2]:
            d_weight = x.new_empty((parts, inputs, outputs) if transposed else (parts, outputs, inputs))
            d_bias = x.new_empty(parts, outputs)
        sizes = rows, inputs, outputs, ctx.activation, int(transposed)
        launch(_backward, (x, weight, y, d_y), (d_x, d_weight, d_bias), *sizes, parts=parts)
        if d_weight is None or d_bias is None:
            return d_x, None, None, None
        d_weight = summed_parts(d_weight)
        return d_x, d_weight.t() if transposed else d_weight, summed_parts(d_bias), None


def dense(x: Tensor, weight: Tensor, bias: Tensor, activation: str) -> Tensor:
    if torch.is_grad_enabled():
        return _Dense.apply(x.contiguous(), weight, bias, FUSED[activation])
    return _run(x, weight, bias, FUSED[activation])
