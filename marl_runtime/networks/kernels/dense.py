"""A linear layer with its activation, a few rows at a time so that they stay in the cache."""

from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from marl_runtime.compiled import compiled
from marl_runtime.networks.kernels.fallback import gradients_by_torch, needs_torch
from marl_runtime.networks.kernels.functions import ONE, ZERO, tanh
from marl_runtime.networks.kernels.products import add_gradients, multiply, pack, pack_transposed

FUSED = {"none": 0, "tanh": 1, "relu": 2}
_TANH, _RELU = FUSED["tanh"], FUSED["relu"]
_ROWS = 96


@compiled
def _forward(x: np.ndarray, weight: np.ndarray, bias: np.ndarray, activation: int, y: np.ndarray) -> None:
    panels = pack_transposed(weight)
    for first in range(0, len(x), _ROWS):
        block = y[first : first + _ROWS]
        multiply(x[first : first + _ROWS], np.bool_(False), panels, bias.reshape(1, -1), block)
        flat = block.reshape(-1)
        if activation == _TANH:
            for i in range(len(flat)):
                flat[i] = tanh(flat[i])
        elif activation == _RELU:
            for i in range(len(flat)):
                flat[i] = ZERO if flat[i] < ZERO else flat[i]


@compiled
def _backward(
    x: np.ndarray,
    weight: np.ndarray,
    y: np.ndarray,
    d_y: np.ndarray,
    activation: int,
    d_x: np.ndarray,
    trains: bool,
) -> tuple[np.ndarray, np.ndarray]:
    """Fills `d_x` unless it is empty. Returns the weight's and the bias's gradients, if `trains`."""
    outputs, inputs = weight.shape
    d_weight = np.zeros((min(inputs, outputs), max(inputs, outputs)), np.float32)
    d_bias, zeros = np.zeros(outputs, np.float32), np.zeros((1, inputs), np.float32)
    panels, scratch = pack(weight), np.empty((_ROWS, outputs), np.float32)
    for first in range(0, len(x), _ROWS):
        rows = slice(first, first + _ROWS)
        d_sum = d_y[rows]
        if activation:
            arriving, output, flat = d_sum.reshape(-1), y[rows].reshape(-1), scratch.reshape(-1)
            if activation == _TANH:
                for i in range(len(output)):
                    flat[i] = arriving[i] * (ONE - output[i] * output[i])
            else:
                for i in range(len(output)):
                    flat[i] = arriving[i] * (ONE if output[i] > ZERO else ZERO)
            d_sum = scratch[: len(d_sum)]
        if trains:
            add_gradients(x[rows], d_sum, d_weight, d_bias)
        if len(d_x):
            multiply(d_sum, np.bool_(False), panels, zeros, d_x[rows])
    return d_weight, d_bias


def rows_of(x: Tensor) -> np.ndarray:
    """(rows, last axis), in C order."""
    array = np.ascontiguousarray((x.detach() if x.requires_grad else x).numpy())
    return array.reshape(-1, array.shape[-1])


def weight_gradient(summed: np.ndarray, weight: np.ndarray) -> Tensor:
    """From what `add_gradients` has summed."""
    return torch.from_numpy(summed if summed.shape == weight.shape else summed.T)


def _run(x: Tensor, weight: Tensor, bias: Tensor, activation: int) -> Tensor:
    y = torch.empty((*x.shape[:-1], weight.shape[0]), dtype=torch.float32)
    _forward(rows_of(x), rows_of(weight), rows_of(bias)[0], activation, rows_of(y))
    return y


def _by_torch(activation: int, x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    y = functional.linear(x, weight, bias)
    return y.tanh() if activation == _TANH else y.relu() if activation == _RELU else y


class _Dense(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor, activation: int) -> Tensor:
        y, ctx.activation = _run(x, weight, bias, activation), activation
        # As in torch, only an activation needs its output to be left as it is.
        ctx.save_for_backward(x, weight, bias, y if activation else None)
        return y

    @staticmethod
    def backward(ctx: Any, d_y: Tensor) -> tuple[Tensor | None, ...]:
        (x, weight, bias, y), wanted = ctx.saved_tensors, ctx.needs_input_grad
        if needs_torch(d_y):
            return (*gradients_by_torch(partial(_by_torch, ctx.activation), (x, weight, bias), wanted, d_y),)
        for_x, trains = wanted[0], wanted[1] or wanted[2]
        d_x, weights = torch.empty(x.shape if for_x else (0, 1), dtype=torch.float32), rows_of(weight)
        outputs = rows_of(d_y if y is None else y)
        d_weight, d_bias = _backward(
            rows_of(x), weights, outputs, rows_of(d_y), ctx.activation, rows_of(d_x), trains
        )
        return d_x if for_x else None, weight_gradient(d_weight, weights), torch.from_numpy(d_bias), None


def dense(x: Tensor, weight: Tensor, bias: Tensor, activation: str) -> Tensor:
    if torch.is_grad_enabled():
        return _Dense.apply(x, weight, bias, FUSED[activation])
    return _run(x, weight, bias, FUSED[activation])
