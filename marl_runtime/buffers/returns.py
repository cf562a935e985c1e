"""Sums of rewards and values over time."""

import torch
from torch import Tensor


def lambda_returns(one_step: Tensor, next_values: Tensor, decay: Tensor, following: Tensor) -> Tensor:
    """Peng's Q(lambda): each target takes a share `decay` of how far the next one exceeds its value.

    All are (T, ...). `following` is the row of each step's successor, and `decay` is gamma * lambda, or 0
    where there is none. Each pass doubles the steps that a target spans.
    """
    targets = one_step - decay * next_values
    for _ in range((len(targets) - 1).bit_length()):
        targets = torch.addcmul(targets, decay, targets.gather(0, following))
        decay, following = decay * decay.gather(0, following), following.gather(0, following)
    return targets


def generalised_advantages(errors: Tensor, decay: Tensor) -> Tensor:
    """One-step errors (T, ...) summed backwards. `decay` is gamma * lambda, and 0 where an agent ends."""
    advantages = errors.clone()
    rows, decays = advantages.unbind(), decay.unbind()
    for t in reversed(range(len(rows) - 1)):
        rows[t].addcmul_(decays[t], rows[t + 1])
    return advantages
