"""Each figure here is worked out on paper."""

import pytest
import torch
from torch import tensor

from marl_runtime.buffers.returns import generalised_advantages
from marl_runtime.learners.losses import (
    clipped_surrogate,
    clipped_value_error,
    mean_weights,
    standardised,
    value_error,
)
from marl_runtime.learners.optimiser import Optimiser, Target
from marl_runtime.learners.settings import LearningSettings


def test_the_surrogate_clips_only_what_would_pay():
    ratios, advantages = tensor([1.5, 0.5, 1.5, 0.5]), tensor([2.0, 2.0, -2.0, -2.0])
    assert clipped_surrogate(ratios, advantages, 0.2).tolist() == pytest.approx([-2.4, -1.0, 3.0, 1.6])


def test_value_errors():
    assert value_error(tensor([3.0]), tensor([0.0]), 0).item() == 4.5
    assert value_error(tensor([3.0]), tensor([0.0]), 1).item() == 2.5
    # The value moved from 0 to its target of 1, but only a move of 0.2 counts.
    assert clipped_value_error(tensor([1.0]), tensor([0.0]), tensor([1.0]), 0.2, 0).item() == pytest.approx(
        0.32
    )


def test_advantages_stop_at_an_episodes_end():
    advantages = generalised_advantages(tensor([1.0, 2.0, 4.0, 8.0]), tensor([0.5, 0.0, 0.5, 0.5]))
    assert advantages.tolist() == [2.0, 2.0, 8.0, 8.0]


def test_means_over_nothing_and_constant_advantages_are_zero():
    nobody, everybody = torch.zeros(3, dtype=torch.bool), torch.ones(3, dtype=torch.bool)
    assert mean_weights(nobody).tolist() == [0, 0, 0]
    assert standardised(torch.full((3,), 4.0), everybody).tolist() == [0, 0, 0]
    assert standardised(tensor([1.0, 3.0, 99.0]), tensor([True, True, False]))[:2].tolist() == pytest.approx(
        [-1, 1], abs=1e-4
    )


def test_the_optimiser_is_torchs_adam_after_clipping_and_targets_follow_it():
    torch.manual_seed(0)
    ours, theirs, x = torch.nn.Linear(3, 2), torch.nn.Linear(3, 2), torch.randn(5, 3)
    theirs.load_state_dict(ours.state_dict())
    optimiser = Optimiser(ours, LearningSettings(algo="", max_grad_norm=3, weight_decay=0.01), lambda: 0.075)
    target, before = Target(ours, optimiser), ours.weight.detach().clone()
    adam = torch.optim.Adam(theirs.parameters(), 0.075, eps=1e-5, weight_decay=0.01)
    for _ in range(9):
        optimiser.minimise(ours(x).square().sum())
        adam.zero_grad()
        theirs(x).square().sum().backward()
        torch.nn.utils.clip_grad_norm_(theirs.parameters(), 3)
        adam.step()
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict())
    target.soft_update(0.25)
    torch.testing.assert_close(target.network.weight, 0.75 * before + 0.25 * ours.weight)
