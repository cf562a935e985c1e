"""A GRU layer over all its steps in one call, with its own backward pass.

A few sequences at a time go through every step, so that they stay in the cache. B is the batch and H the
width. Gates lie in torch's order: reset, update, candidate.
"""

from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from marl_runtime.compiled import compiled
from marl_runtime.networks.kernels.dense import rows_of, weight_gradient
from marl_runtime.networks.kernels.fallback import gradients_by_torch, needs_torch
from marl_runtime.networks.kernels.functions import ONE, ZERO, logistic, tanh
from marl_runtime.networks.kernels.products import add_gradients, multiply, pack, pack_transposed

_ROWS = 48


@compiled
def _entering(state: np.ndarray, keep: np.ndarray, before: np.ndarray) -> None:
    for b in range(len(state)):
        kept = ONE if keep[b] else ZERO
        for j in range(state.shape[1]):
            before[b, j] = kept * state[b, j]


@compiled
def _forward(
    x: np.ndarray,
    state: np.ndarray,
    weights: tuple,
    keep: np.ndarray,
    advance: np.ndarray,
    kept: np.ndarray,
    after: np.ndarray,
) -> None:
    """`kept`, (T or 1, B, 5, H), gets the gates, the state's share of the candidate, and the old state."""
    steps, batch, width = after.shape
    input_weight, state_weight, input_bias, state_bias = weights
    input_panels, state_panels = pack_transposed(input_weight), pack_transposed(state_weight)
    before = np.empty((_ROWS, width), np.float32)
    from_input, from_state = np.empty((_ROWS, 3, width), np.float32), np.empty((_ROWS, 3, width), np.float32)
    for first in range(0, batch, _ROWS):
        rows, count = slice(first, first + _ROWS), min(_ROWS, batch - first)
        for t in range(steps):
            _entering(after[t - 1, rows] if t else state[rows], keep[t, rows], before)
            multiply(
                x[t, rows], np.bool_(False), input_panels, input_bias, from_input[:count].reshape(count, -1)
            )
            multiply(before, np.bool_(False), state_panels, state_bias, from_state[:count].reshape(count, -1))
            gates, new, moving = kept[t % len(kept), rows], after[t, rows], advance[t, rows]
            for b in range(count):
                for gate in range(2):
                    for j in range(width):
                        gates[b, gate, j] = logistic(from_input[b, gate, j] + from_state[b, gate, j])
                for j in range(width):
                    from_input[b, 2, j] += gates[b, 0, j] * from_state[b, 2, j]
                for j in range(width):
                    gates[b, 2, j] = tanh(from_input[b, 2, j])
                for j in range(width):
                    gates[b, 3, j] = from_state[b, 2, j]
                for j in range(width):
                    gates[b, 4, j] = before[b, j]
                moves = ONE if moving[b] else ZERO
                for j in range(width):
                    new[b, j] = before[b, j] + moves * (ONE - gates[b, 1, j]) * (
                        gates[b, 2, j] - before[b, j]
                    )


@compiled
def _through_gates(
    gates: np.ndarray,
    before: np.ndarray,
    advance: np.ndarray,
    d_new: np.ndarray,
    d_input: np.ndarray,
    d_state: np.ndarray,
) -> None:
    """One step backwards. `d_new` becomes the part of the old state's gradient that passes by the gates."""
    width = before.shape[1]
    for b in range(len(gates)):
        moves = ONE if advance[b] else ZERO
        for j in range(width):
            update, candidate = gates[b, 1, j], gates[b, 2, j]
            d_input[b, 2, j] = moves * d_new[b, j] * (ONE - update) * (ONE - candidate * candidate)
        for j in range(width):
            update = gates[b, 1, j]
            d_input[b, 1, j] = moves * d_new[b, j] * (before[b, j] - gates[b, 2, j]) * update * (ONE - update)
        for j in range(width):
            d_state[b, 2, j] = d_input[b, 2, j] * gates[b, 0, j]
        for j in range(width):
            d_input[b, 0, j] = d_state[b, 2, j] * gates[b, 3, j] * (ONE - gates[b, 0, j])
        for gate in range(2):
            for j in range(width):
                d_state[b, gate, j] = d_input[b, gate, j]
        for j in range(width):
            d_new[b, j] *= ONE - moves * (ONE - gates[b, 1, j])


@compiled
def _backward(
    x: np.ndarray,
    weights: tuple,
    keep: np.ndarray,
    advance: np.ndarray,
    kept: np.ndarray,
    d_after: np.ndarray,
    d_x: np.ndarray,
    trains: bool,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Fills `d_x`. Returns the gradients of the first state and, if `trains`, the weights and biases."""
    steps, batch, width = d_after.shape
    input_panels, state_panels = pack(weights[0]), pack(weights[1])
    d_weights, d_biases = np.zeros((2, width, 3 * width), np.float32), np.zeros((2, 3 * width), np.float32)
    d_first, zeros = np.zeros((batch, width), np.float32), np.zeros((1, width), np.float32)
    for first in range(0, batch, _ROWS):
        rows, count = slice(first, first + _ROWS), min(_ROWS, batch - first)
        before, carried = np.empty((count, width), np.float32), d_first[rows]
        d_input, d_state = np.empty((count, 3, width), np.float32), np.empty((count, 3, width), np.float32)
        for t in range(steps - 1, -1, -1):
            arriving, gates = d_after[t, rows], kept[t, rows]
            for b in range(count):
                for j in range(width):
                    before[b, j] = gates[b, 4, j]
                for j in range(width):
                    carried[b, j] += arriving[b, j]
            _through_gates(kept[t, rows], before, advance[t, rows], carried, d_input, d_state)
            multiply(d_input.reshape(count, -1), np.bool_(False), input_panels, zeros, d_x[t, rows])
            if trains:
                add_gradients(x[t, rows], d_input.reshape(count, -1), d_weights[0], d_biases[0])
                add_gradients(before, d_state.reshape(count, -1), d_weights[1], d_biases[1])
            multiply(d_state.reshape(count, -1), np.bool_(False), state_panels, carried, carried)
            _entering(carried.copy(), keep[t, rows], carried)
    return d_first, d_weights, d_biases


def _run(
    x: Tensor, state: Tensor, masks: tuple, weights: tuple[Tensor, ...], steps_kept: int
) -> tuple[Tensor, Tensor]:
    _, batch, width = shape = x.shape
    after, kept = x.new_empty(shape), x.new_empty(steps_kept, batch, 5, width)
    arrays = rows_of(x).reshape(shape), rows_of(state), tuple(map(rows_of, weights)), *map(rows_of, masks)
    _forward(*arrays, kept.numpy(), after.numpy())
    return after, kept


def _by_torch(keep: Tensor, advance: Tensor, x: Tensor, state: Tensor, *weights: Tensor) -> Tensor:
    states = []
    for t in range(len(x)):
        state = state * keep[t, :, None]
        state = torch.where(advance[t, :, None], torch.gru_cell(x[t], state, *weights), state)
        states.append(state)
    return torch.stack(states)


class _Unroll(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, keep: Tensor, advance: Tensor, x: Tensor, state: Tensor, *weights: Tensor
    ) -> Tensor:
        after, kept = _run(x, state, (keep, advance), weights, len(x))
        ctx.save_for_backward(kept, keep, advance, x, state, *weights)
        return after

    @staticmethod
    def backward(ctx: Any, d_after: Tensor) -> tuple[Tensor | None, ...]:
        (kept, keep, advance, *inputs), wanted = ctx.saved_tensors, ctx.needs_input_grad[2:]
        if needs_torch(d_after):
            return None, None, *gradients_by_torch(partial(_by_torch, keep, advance), inputs, wanted, d_after)
        x, _, *weights = inputs
        d_x, arrays = x.new_empty(x.shape), tuple(map(rows_of, weights))
        d_state, d_weights, d_biases = _backward(
            *(rows_of(x).reshape(x.shape), arrays, rows_of(keep), rows_of(advance), kept.numpy()),
            *(rows_of(d_after).reshape(x.shape), d_x.numpy(), any(wanted[2:])),
        )
        d_trained = *(weight_gradient(each, arrays[0]) for each in d_weights), *torch.from_numpy(d_biases)
        return None, None, d_x, torch.from_numpy(d_state), *d_trained


def unroll_gru(
    cell: torch.nn.GRUCell, x: Tensor, state: Any, keep: Tensor | None, advance: Tensor | None
) -> Tensor:
    """The state after each step of `x`, both (T, B, H)."""
    masks = tuple(x.new_ones(x.shape[:2], dtype=torch.bool) if m is None else m for m in (keep, advance))
    weights = cell.weight_ih, cell.weight_hh, cell.bias_ih, cell.bias_hh
    if torch.is_grad_enabled():
        return _Unroll.apply(*masks, x, state, *weights)
    return _run(x, state, masks, weights, 1)[0]
