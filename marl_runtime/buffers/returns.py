"""Targets for critics. `bootstrap` is false where the agent terminated, and true at a time limit."""

import torch
from torch import Tensor


def bootstraps(terminated: Tensor, truncated: Tensor, through_time_limits: bool) -> Tensor:
    return ~terminated if through_time_limits else ~(terminated | truncated)


def td_target(rewards: Tensor, next_values: Tensor, bootstrap: Tensor, gamma: Tensor | float) -> Tensor:
    """`next_values` are those of the state reached, before any reset."""
    return rewards + gamma * torch.where(bootstrap, next_values, 0.0)


def generalised_advantages(errors: Tensor, decay: Tensor) -> Tensor:
    """One-step errors (T, ...) summed backwards. `decay` is gamma * lambda, and 0 where an agent ends."""
    advantages = errors.clone()
    rows, decays = advantages.unbind(), decay.unbind()
    for t in reversed(range(len(rows) - 1)):
        rows[t].addcmul_(decays[t], rows[t + 1])
    return advantages
