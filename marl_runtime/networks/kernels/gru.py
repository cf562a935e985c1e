"""A GRU layer over all its steps in one call, with its own backward pass.

A few sequences at a time go through every step, so that they stay in the cache. B is the batch and H the
width. Gates lie in torch's order: reset, update, candidate.
"""

from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from marl_runtime.capture import launch
from marl_runtime.compiled import compiled
from marl_runtime.networks.kernels.fallback import gradients_by_torch, needs_torch
from marl_runtime.networks.kernels.functions import ONE, ZERO, logistic, tanh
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
from marl_runtime.networks.kernels.tile import flags_at, floats_at

_ROWS, _LEAST_ROWS_PER_PART = 48, 48
# What a step keeps for going back: the gates, the state's share of the candidate, and the old state.
_RESET, _UPDATE, _CANDIDATE, _SHARE, _BEFORE, _KEPT = range(6)


@compiled
def _pack_gates(weight_at: int, width: int, transposed: bool) -> tuple:
    weight = floats_at(weight_at, (3, width, width))
    return pack(weight[0], transposed), pack(weight[1], transposed), pack(weight[2], transposed)


@compiled
def _fill_unless(flags_address: int, first: int, rows: np.ndarray, value: Any) -> None:
    """Set the rows whose flag is false. With no flags, all are true."""
    if flags_address:
        flags = flags_at(flags_address + first, (len(rows),))
        for b in range(len(rows)):
            if not flags[b]:
                rows[b] = value


@compiled
def _forward(
    x_at: int, state_at: int, input_weight_at: int, state_weight_at: int, input_bias_at: int,
    state_bias_at: int, keep_at: int, advance_at: int, kept_at: int, after_at: int,
    steps: int, batch: int, width: int, part: int, parts: int,
) -> None:  # fmt: skip
    x, after = floats_at(x_at, (steps, batch, width)), floats_at(after_at, (steps, batch, width))
    state, scratch = floats_at(state_at, (batch, width)), aligned(_KEPT * _ROWS * width)
    from_input = _pack_gates(input_weight_at, width, np.bool_(True))
    from_state = _pack_gates(state_weight_at, width, np.bool_(True))
    input_bias, state_bias = floats_at(input_bias_at, (3, 1, width)), floats_at(state_bias_at, (3, 1, width))
    begin, end = rows_of_part(batch, part, parts)
    for first in range(begin, end, _ROWS):
        count = min(_ROWS, end - first)
        rows, size = slice(first, first + count), count * width
        for t in range(steps):
            address = (
                kept_at + 4 * _KEPT * width * (t * batch + first)
                if kept_at
                else np.int64(scratch.ctypes.data)
            )
            kept, flat = floats_at(address, (_KEPT, count, width)), floats_at(address, (_KEPT, size))
            old, new = (after[t - 1, rows] if t else state[rows]).reshape(-1), after[t, rows].reshape(-1)
            for i in range(size):
                flat[_BEFORE, i] = old[i]
            _fill_unless(keep_at, t * batch + first, kept[_BEFORE], ZERO)
            for gate in range(3):
                multiply(x[t, rows], np.bool_(False), from_input[gate], input_bias[gate], kept[gate])
                multiply(kept[_BEFORE], np.bool_(False), from_state[gate], state_bias[gate], kept[_SHARE])
                own, share, reset = flat[gate], flat[_SHARE], flat[_RESET]
                if gate == _CANDIDATE:
                    for i in range(size):
                        own[i] = tanh(own[i] + reset[i] * share[i])
                else:
                    for i in range(size):
                        own[i] = logistic(own[i] + share[i])
            _fill_unless(advance_at, t * batch + first, kept[_UPDATE], ONE)  # Which also stops its gradients.
            before, update, candidate = flat[_BEFORE], flat[_UPDATE], flat[_CANDIDATE]
            for i in range(size):
                new[i] = before[i] + (ONE - update[i]) * (candidate[i] - before[i])


@compiled
def _through_gates(kept: np.ndarray, arriving: np.ndarray, carried: np.ndarray, d_kept: np.ndarray) -> None:
    """One step backwards. `carried` becomes the part of the old state's gradient that passes by the gates."""
    reset, update, candidate, share, before = kept[0], kept[1], kept[2], kept[3], kept[4]
    d_reset, d_update, d_candidate, d_share = d_kept[0], d_kept[1], d_kept[2], d_kept[3]
    for i in range(len(carried)):
        d_new = carried[i] + arriving[i]
        d_candidate[i], carried[i] = d_new * (ONE - update[i]), d_new * update[i]
    for i in range(len(carried)):
        d_update[i] = d_candidate[i] * update[i] * (before[i] - candidate[i])
        d_candidate[i] *= ONE - candidate[i] * candidate[i]
    for i in range(len(carried)):
        d_share[i] = d_candidate[i] * reset[i]
        d_reset[i] = d_share[i] * share[i] * (ONE - reset[i])


@compiled
def _backward(
    x_at: int, input_weight_at: int, state_weight_at: int, keep_at: int, kept_at: int, d_after_at: int,
    d_x_at: int, d_state_at: int, d_weights_at: int, d_biases_at: int,
    steps: int, batch: int, width: int, part: int, parts: int,
) -> None:  # fmt: skip
    """Each part has its own gradients of the weights and the biases. What is not wanted has the address 0."""
    x, d_x = floats_at(x_at, (steps, batch, width)), floats_at(d_x_at, (steps, batch, width))
    d_after, d_state = floats_at(d_after_at, (steps, batch, width)), floats_at(d_state_at, (batch, width))
    d_weights = floats_at(d_weights_at, (parts, 2, 3, width, width))[part]
    d_biases = floats_at(d_biases_at, (parts, 2, 3, width))[part]
    if d_weights_at:
        d_weights.reshape(-1)[:], d_biases[:] = ZERO, ZERO
    to_input = _pack_gates(input_weight_at, width, np.bool_(False))
    to_state = _pack_gates(state_weight_at, width, np.bool_(False))
    zeros, scratch = np.zeros((1, width), np.float32), aligned(_BEFORE * _ROWS * width)
    begin, end = rows_of_part(batch, part, parts)
    for first in range(begin, end, _ROWS):
        count = min(_ROWS, end - first)
        rows, size = slice(first, first + count), count * width
        carried, d_flat = d_state[rows], scratch[: _BEFORE * size].reshape(_BEFORE, size)
        d_kept = d_flat.reshape(_BEFORE, count, width)
        carried[:] = ZERO
        for t in range(steps - 1, -1, -1):
            kept = floats_at(kept_at + 4 * _KEPT * width * (t * batch + first), (_KEPT, count, width))
            _through_gates(
                kept.reshape(_KEPT, size), d_after[t, rows].reshape(-1), carried.reshape(-1), d_flat
            )
            for gate in range(3):
                d_input, d_share = d_kept[gate], d_kept[_SHARE if gate == _CANDIDATE else gate]
                multiply(
                    d_input, np.bool_(False), to_input[gate], d_x[t, rows] if gate else zeros, d_x[t, rows]
                )
                multiply(d_share, np.bool_(False), to_state[gate], carried, carried)
                if d_weights_at:
                    add_outer_products(d_input, x[t, rows], d_weights[0, gate])
                    add_outer_products(d_share, kept[_BEFORE], d_weights[1, gate])
                    add_rows(d_input, d_biases[0, gate])
                    add_rows(d_share, d_biases[1, gate])
            _fill_unless(keep_at, t * batch + first, carried, ZERO)


def _parts(x: Tensor) -> int:
    return count_parts(x.shape[1], _LEAST_ROWS_PER_PART, 6 * x.numel() * x.shape[2])


def _run(masks: tuple, x: Tensor, state: Tensor, weights: tuple[Tensor, ...], kept: Tensor | None) -> Tensor:
    after = x.new_empty(x.shape)
    launch(_forward, (x, state, *weights, *masks), (kept, after), *x.shape, parts=_parts(x))
    return after


def _by_torch(
    keep: Tensor | None, advance: Tensor | None, x: Tensor, state: Tensor, *weights: Tensor
) -> Tensor:
    states = []
    for t in range(len(x)):
        state = state if keep is None else state * keep[t, :, None]
        moved = torch.gru_cell(x[t], state, *weights)
        states.append(state := moved if advance is None else torch.where(advance[t, :, None], moved, state))
    return torch.stack(states)


class _Unroll(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, keep: Any, advance: Any, x: Tensor, state: Tensor, *weights: Tensor) -> Tensor:
        kept = x.new_empty(_KEPT * x.numel())
        ctx.save_for_backward(kept, keep, advance, x, state, *weights)
        return _run((keep, advance), x, state, weights, kept)

    @staticmethod
    def backward(ctx: Any, d_after: Tensor) -> tuple[Tensor | None, ...]:
        (kept, keep, advance, *inputs), wanted = ctx.saved_tensors, ctx.needs_input_grad[2:]
        if needs_torch(d_after):
            return None, None, *gradients_by_torch(partial(_by_torch, keep, advance), inputs, wanted, d_after)
        (x, state, *weights), parts = inputs, _parts(d_after)
        d_x, d_state = x.new_empty(x.shape), x.new_empty(state.shape)
        trained = [x.new_empty(parts, 2, *each.shape) if any(wanted[2:]) else None for each in weights[::2]]
        launch(
            _backward, (x, *weights[:2], keep, kept, d_after), (d_x, d_state, *trained), *x.shape, parts=parts
        )
        pairs = [(None, None) if each is None else summed_parts(each) for each in trained]
        return None, None, d_x, d_state, *pairs[0], *pairs[1]


def unroll_gru(
    cell: torch.nn.GRUCell, x: Tensor, state: Any, keep: Tensor | None, advance: Tensor | None
) -> Tensor:
    """The state after each step of `x`, both (T, B, H)."""
    weights = cell.weight_ih, cell.weight_hh, cell.bias_ih, cell.bias_hh
    if torch.is_grad_enabled():
        return _Unroll.apply(keep, advance, x.contiguous(), state, *weights)
    return _run((keep, advance), x, state, weights, None)
