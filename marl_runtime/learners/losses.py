"""The terms of every loss, row by row. A learner averages them with `mean_weights`."""

from typing import TypeAlias

import torch
from torch import Tensor
from torch.nn import functional

from marl_runtime.errors import UsageError

Loss: TypeAlias = tuple[Tensor, dict[str, Tensor]]
"""The number to minimise, and numbers to log by name."""


def mean_weights(loss_mask: Tensor, total: Tensor | None = None) -> Tensor:
    """Weights whose product with x sums to x's mean where `loss_mask`. The mean of no rows is 0.

    `total` is the count of the whole batch, where `loss_mask` is one shard of it.
    """
    return loss_mask / (loss_mask.sum() if total is None else total).clamp(min=1)


def weighted_sum(rows: Tensor, weights: Tensor | None) -> Tensor:
    """Broadcasting would silently pair each row with the weights of others."""
    assert weights is not None
    if rows.shape != weights.shape:
        raise UsageError(
            f"A loss takes the mean of one number for each step, chunk and agent, {tuple(weights.shape)}, "
            f"but was given shape {tuple(rows.shape)}. Sum or squeeze its last axes first."
        )
    return (rows * weights).sum()


def masked_means(x: Tensor, loss_mask: Tensor) -> Tensor:
    """Each column's mean of `x`, (T, B, C), where `loss_mask`."""
    return (x * loss_mask).sum((0, 1)) / loss_mask.sum((0, 1)).clamp(min=1)


def standardised(x: Tensor, loss_mask: Tensor) -> Tensor:
    weights = mean_weights(loss_mask)
    centred = x - (x * weights).sum()
    return centred / (centred.square() * weights).sum().sqrt().clamp(min=1e-18)


def clipped_surrogate(ratio: Tensor, advantages: Tensor, clip: float) -> Tensor:
    """Minus PPO's objective (Schulman et al. 2017, equation 7)."""
    return -torch.minimum(ratio * advantages, ratio.clamp(1 - clip, 1 + clip) * advantages)


def value_error(values: Tensor, targets: Tensor, huber_delta: float) -> Tensor:
    """Half the squared error, continued linearly beyond `huber_delta` unless that is 0."""
    if huber_delta:
        return functional.huber_loss(values, targets.expand_as(values), reduction="none", delta=huber_delta)
    return 0.5 * (values - targets).square()


def clipped_value_error(
    values: Tensor, old: Tensor, targets: Tensor, clip: float, huber_delta: float
) -> Tensor:
    """The worse of the errors of the value, and of the value held within `clip` of its old one."""
    error = value_error(values, targets, huber_delta)
    if not clip:
        return error
    return torch.maximum(error, value_error(old + (values - old).clamp(-clip, clip), targets, huber_delta))
