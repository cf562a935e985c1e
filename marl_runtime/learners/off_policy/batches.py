"""A sample of the replay buffer as the off-policy losses read it, and the targets that it gives."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from marl_runtime.buffers.frames import Observed
from marl_runtime.buffers.replay import Sample
from marl_runtime.buffers.returns import lambda_returns
from marl_runtime.buffers.transitions import CONTINUES, TERMINATED, TRUNCATED, TRUNCATED_WHILE_AWAY
from marl_runtime.learners.losses import mean_weights, weighted_sum
from marl_runtime.learners.objective import Objective
from marl_runtime.networks.recurrent import History
from marl_runtime.networks.running_mean_std import RunningMeanStd

NOW, NEXT, EVERY = slice(None, -1), slice(1, None), slice(None)
"""Of a batch's T + 1 frames: those acted on, those reached, and all."""


class Backup(NamedTuple):
    """What turns the values of the frames reached into targets. All are (T, B, C), for C values."""

    fitted: Tensor
    """Where there is a target."""
    rewards: Tensor
    discounts: Tensor
    """0 where nothing is bootstrapped."""
    bounds: Tensor
    """(2, C), on what is."""
    arrivals: Tensor | None
    """Which of the frames reached that is; None if it is always the step's own."""
    decay: Tensor | None
    """Under lambda returns, the share of the target that is set in that frame."""

    def targets(self, next_values: Tensor, slack: Tensor | float = 0.0) -> Tensor:
        """`slack` widens the bounds."""
        next_values = next_values.clamp(self.bounds[0] - slack, self.bounds[1] + slack)
        if self.arrivals is not None:
            next_values = next_values.gather(0, self.arrivals)
        targets = torch.addcmul(self.rewards, self.discounts, next_values)
        if self.decay is None or self.arrivals is None:
            return targets
        return lambda_returns(
            targets, next_values, self.decay, (self.arrivals + 1).clamp(max=len(targets) - 1)
        )


class Batch(NamedTuple):
    """Flags are (T, B, N)."""

    observed: Observed
    actions: tuple[Tensor, ...]
    backup: Backup
    acted: Tensor
    loss_mask: Tensor
    """Acted, and neither burn-in nor padding."""
    present: Tensor
    """The agent is there in the frame reached, and has not terminated."""
    keep: Tensor
    """(T + 1, B, N), as in `History`, like `advance`."""
    advance: Tensor | None
    importance: Tensor | float = 1.0
    """(B, 1) under prioritised replay."""
    extra: tuple[dict[str, Tensor], ...] = ()
    """Each group's extra fields, (T, B, A, ...)."""

    def mean(self, rows: Tensor, loss_mask: Tensor) -> Tensor:
        """The mean of `rows` where `loss_mask`."""
        return weighted_sum(rows, mean_weights(loss_mask))

    def history(self, frames: slice, columns: slice) -> History:
        advance = None if self.advance is None else self.advance[frames, :, columns]
        return History(None, self.keep[frames, :, columns], advance)


def make_batch(sample: Sample, objective: Objective, td_lambda: float, turn_based: bool) -> Batch:
    observed, returns, tensor = sample.observed, sample.returns, torch.from_numpy
    limits_end, endings = objective.limits_end(), returns.endings
    is_end = (endings == TERMINATED) | ((endings >= TRUNCATED) & limits_end)
    discounts = returns.discounts * ~is_end
    rewards = objective.scaled_rewards(returns.rewards, returns.steps, discounts, returns.known, limits_end)
    # An agent that is away at the time limit has no frame to value. A scaled 0 is the mean value.
    discounts = (discounts * (endings != TRUNCATED_WHILE_AWAY)).astype(np.float32)

    steps, arrivals, decay = len(endings), None, None
    if td_lambda or returns.ahead.max() > 1:
        rows = np.arange(steps)[:, None, None] + np.maximum(returns.ahead - 1, 0)
        arrivals = tensor(rows)
        if td_lambda:
            goes_on = np.take_along_axis(returns.known, np.minimum(rows + 1, steps - 1), 0) & (
                rows + 1 < steps
            )
            decay = tensor(discounts * np.float32(td_lambda) * (goes_on & (endings == CONTINUES)))
    backup = Backup(tensor(returns.known), rewards, tensor(discounts), objective.bounds(), arrivals, decay)

    acted, advance = observed.acting[NOW], None
    was_there = observed.alive[NOW] if turn_based else acted  # One that was absent a step ago starts afresh.
    if turn_based:
        # A hidden state moves on its agent's turns, and on the frame in which it is truncated.
        advance = observed.acting.clone()
        step, window, column = np.nonzero(endings == TRUNCATED)
        advance[tensor(step + returns.ahead[step, window, column]), tensor(window), tensor(column)] = True
    loss_mask, keep = acted & tensor(sample.drawn.learn).unsqueeze(-1), torch.cat([was_there[:1], was_there])
    return Batch(observed, sample.actions, backup, acted, loss_mask, observed.alive[NEXT], keep, advance)


class ValueScale(nn.Module):
    """Between a network's outputs and its `width` values, which differ under `normalize_values`."""

    def __init__(self, width: int, normalize: bool) -> None:
        super().__init__()
        self._normalize, self.values = normalize, RunningMeanStd(width)

    def real(self, outputs: Tensor, columns: slice = EVERY) -> Tensor:
        return self.values.restore(outputs, columns) if self._normalize else outputs

    def forward(self, targets: Tensor, fitted: Tensor) -> Tensor:
        """What the outputs should be."""
        if not self._normalize:
            return targets
        self.values.update(targets, fitted)
        return self.values.standardise(targets)
