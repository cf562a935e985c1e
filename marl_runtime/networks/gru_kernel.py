"""A GRU layer unrolled on a CPU: one product and one compiled pass a step, with its own backward pass.

Torch has no fused CPU kernel for a GRU, and its dozen small operations a step cost more than the products.
B is the batch and H the width. Gates lie in torch's order: reset, update, candidate.
"""

from typing import Any

import numpy as np
import torch
from numba import njit
from numpy.polynomial import polynomial
from torch import Tensor

from marl_runtime.networks.layers import affine, weight_gradient

_compiled = njit(cache=True, nogil=True, fastmath={"contract", "arcp"}, error_model="numpy")


def _tanh_fraction(depth: int) -> tuple[tuple[np.float32, ...], ...]:
    """Lambert's continued fraction for tanh(x) / x as two polynomials in x squared, highest power first."""
    above, below = np.array([2.0 * depth - 1]), np.array([1.0])
    for odd in range(2 * depth - 3, 0, -2):
        above, below = polynomial.polyadd(odd * above, polynomial.polymulx(below)), above
    return tuple(tuple((part / above[0]).astype(np.float32)[::-1]) for part in (below, above))


_NUMERATOR, _DENOMINATOR = _tanh_fraction(14)
_SATURATED, _HALF, _ONE, _ZERO = map(np.float32, (9.0, 0.5, 1.0, 0.0))


@_compiled
def _tanh(x: Any) -> Any:
    """Exact to float32, and unlike the C library's it can be vectorised."""
    x = _SATURATED if x > _SATURATED else x
    x = -_SATURATED if x < -_SATURATED else x
    square, numerator, denominator = x * x, _ZERO, _ZERO
    for coefficient in _NUMERATOR:
        numerator = numerator * square + coefficient
    for coefficient in _DENOMINATOR:
        denominator = denominator * square + coefficient
    return x * numerator / denominator


@_compiled
def _forward_step(
    t: int,
    from_input: np.ndarray,
    from_state: np.ndarray,
    keep: np.ndarray,
    advance: np.ndarray,
    gates: np.ndarray,
    before: np.ndarray,
    after: np.ndarray,
) -> None:
    steps, batch, width = after.shape
    from_state = from_state.reshape(batch, 3, width)
    for b in range(batch):
        for gate in range(2):
            for j in range(width):
                total = from_input[t, b, gate, j] + from_state[b, gate, j]
                gates[t, b, gate, j] = _HALF + _HALF * _tanh(_HALF * total)
        for j in range(width):
            gates[t, b, 2, j] = _tanh(from_input[t, b, 2, j] + gates[t, b, 0, j] * from_state[b, 2, j])
        for j in range(width):
            gates[t, b, 3, j] = from_state[b, 2, j]
        moves = _ONE if advance[t, b] else _ZERO
        for j in range(width):
            old = before[t, b, j]
            after[t, b, j] = old + moves * (_ONE - gates[t, b, 1, j]) * (gates[t, b, 2, j] - old)
        if t + 1 < steps:
            kept = _ONE if keep[t + 1, b] else _ZERO
            for j in range(width):
                before[t + 1, b, j] = kept * after[t, b, j]


@_compiled
def _backward_step(
    t: int,
    d_after: np.ndarray,
    through_gates: np.ndarray,
    carried: np.ndarray,
    keep: np.ndarray,
    advance: np.ndarray,
    gates: np.ndarray,
    before: np.ndarray,
    d_input: np.ndarray,
    d_state: np.ndarray,
) -> None:
    """`carried + through_gates` is the gradient of the state that entered step t + 1."""
    steps, batch, width = before.shape
    for b in range(batch):
        kept = _ONE if t + 1 < steps and keep[t + 1, b] else _ZERO
        moves = _ONE if advance[t, b] else _ZERO
        for j in range(width):
            carried[b, j] = d_after[t, b, j] + kept * (carried[b, j] + through_gates[b, j])
        for j in range(width):
            update, candidate = gates[t, b, 1, j], gates[t, b, 2, j]
            d_input[t, b, 2, j] = moves * carried[b, j] * (_ONE - update) * (_ONE - candidate * candidate)
        for j in range(width):
            update, gap = gates[t, b, 1, j], before[t, b, j] - gates[t, b, 2, j]
            d_input[t, b, 1, j] = moves * carried[b, j] * gap * update * (_ONE - update)
        for j in range(width):
            d_state[t, b, 2, j] = d_input[t, b, 2, j] * gates[t, b, 0, j]
        for j in range(width):
            d_input[t, b, 0, j] = d_state[t, b, 2, j] * gates[t, b, 3, j] * (_ONE - gates[t, b, 0, j])
        for gate in range(2):
            for j in range(width):
                d_state[t, b, gate, j] = d_input[t, b, gate, j]
        for j in range(width):
            carried[b, j] *= _ONE - moves * (_ONE - gates[t, b, 1, j])


def _unroll(
    from_input: Tensor, state: Tensor, weight: Tensor, bias: Tensor, keep: np.ndarray, advance: np.ndarray
) -> tuple[Tensor, Tensor, Tensor]:
    (steps, batch), width = keep.shape, state.shape[-1]
    gates = torch.empty(steps, batch, 4, width)  # The fourth is the state's share of the candidate.
    before, after = torch.empty(steps, batch, width), torch.empty(steps, batch, width)
    inputs = from_input.detach().numpy().reshape(steps, batch, 3, width)
    outputs = gates.numpy(), before.numpy(), after.numpy()
    np.multiply(state.detach().numpy(), keep[0, :, None], out=outputs[1][0])
    for t, entering in enumerate(before.unbind()):
        _forward_step(t, inputs, affine(entering, weight, bias).numpy(), keep, advance, *outputs)
    return gates, before, after


class _Unroll(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, from_input: Tensor, state: Tensor, weight: Tensor, bias: Tensor, *masks: Any
    ) -> Tensor:
        gates, before, after = _unroll(from_input, state, weight, bias, *masks)
        ctx.save_for_backward(gates, before, weight)
        ctx.masks = masks
        return after

    @staticmethod
    def backward(ctx: Any, d_after: Tensor) -> tuple[Tensor | None, ...]:
        gates, before, weight = ctx.saved_tensors
        _, for_state, for_weight, for_bias, *_ = ctx.needs_input_grad
        steps, batch, width = before.shape
        d_input, d_state = torch.empty(steps, batch, 3 * width), torch.empty(steps, batch, 3 * width)
        arrays = [x.view(steps, batch, 3, width).numpy() for x in (d_input, d_state)]
        arrays = [*ctx.masks, gates.numpy(), before.numpy(), *arrays]
        arriving, transposed, d_states = d_after.contiguous().numpy(), weight.t(), d_state.unbind()
        carried, through_gates = np.zeros((2, batch, width), np.float32)
        for t in reversed(range(steps)):
            _backward_step(t, arriving, through_gates, carried, *arrays)
            if t or for_state:
                through_gates = affine(d_states[t], transposed).numpy()
        return (
            d_input,
            torch.from_numpy((carried + through_gates) * ctx.masks[0][0, :, None]) if for_state else None,
            weight_gradient(before, d_state) if for_weight else None,
            d_state.flatten(0, 1).sum(0) if for_bias else None,
            None,
            None,
        )


def unroll_gru(
    from_input: Tensor,
    state: Tensor,
    weight: Tensor,
    bias: Tensor,
    keep: Tensor | None,
    advance: Tensor | None,
) -> Tensor:
    """The state after each step, (T, B, H), given the input's share of the gates, (T, B, 3H)."""
    masks = [
        np.ones(from_input.shape[:2], bool) if mask is None else np.ascontiguousarray(mask.numpy())
        for mask in (keep, advance)
    ]
    if torch.is_grad_enabled():
        return _Unroll.apply(from_input, state, weight, bias, *masks)
    return _unroll(from_input, state, weight, bias, *masks)[-1]
