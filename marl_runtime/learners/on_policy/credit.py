"""How the steps of a rollout hang together for each agent: which rewards and values follow from which."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from marl_runtime.buffers.frames import FrameReader
from marl_runtime.buffers.rollout import Record
from marl_runtime.learners.objective import Objective
from marl_runtime.learners.settings import PPOSettings


class Credit(NamedTuple):
    """All are (T, E, N). A step's target is its reward plus its shares of the values that follow."""

    loss_mask: Tensor
    """Where an agent has a value."""
    rewards: Tensor
    discounts: Tensor
    """The share of the value of the frame reached."""
    at_limit: Tensor
    """That frame is the last of a truncated life."""
    trails: Tensor
    """The share of the value of the next step: what an absent agent is yet to be paid."""
    decay: Tensor
    """The share of the next step's advantage."""


class CreditAssigner:
    """An absent agent that may still be paid has a value too, so that its last action is credited even
    when the pay comes in a later rollout. Advantages pass through its absence with a lambda of 1.
    """

    def __init__(self, objective: Objective, reader: FrameReader, settings: PPOSettings) -> None:
        self._objective, self._settings = objective, settings
        self._paid_while_away = np.zeros(len(reader.agents), bool)

    def __call__(self, record: Record) -> Credit:
        settings, objective = self._settings, self._objective
        tensors = *record.outcome, record.observed.alive, record.acts_next, record.env_ended
        rewards, terminated, truncated, alive, acts_next, env_ended = (x.numpy() for x in tensors)
        ended = terminated | truncated | env_ended
        stays, trails = alive & ~ended, np.zeros_like(alive)
        if settings.common_reward:
            valued = loss_mask = steps = np.ones_like(alive)
            truncated = record.team_truncated.numpy() & valued
            terminated = env_ended & ~truncated
            decay = np.where(stays, settings.gae_lambda, 1.0) * settings.gamma * ~env_ended
        else:
            # In a turn-based game, discounting waits for the agent's next turn.
            valued, steps, truncated = alive, alive & (acts_next | ended), truncated & ~terminated
            self._paid_while_away |= ((rewards != 0) & ~alive).any((0, 1))
            loss_mask = alive | self._paid_while_away
            trails = (
                self._paid_while_away & ~env_ended & ~np.concatenate([alive[1:], stays[-1:] | acts_next[-1:]])
            )
            decay = np.where(steps, settings.gamma * settings.gae_lambda, 1.0) * stays + trails
        objective.scaler.age(steps, terminated, truncated)
        limits_end = objective.limits_end()
        discounts = np.where(steps, settings.gamma, 1.0) * ~(terminated | (truncated & limits_end))
        scaled = objective.scaled_rewards(rewards, steps, discounts, loss_mask, limits_end)
        discounts, trails, decay = (x.astype(np.float32) for x in (discounts * valued, trails, decay))
        tensor = torch.from_numpy
        return Credit(tensor(loss_mask), scaled, *map(tensor, (discounts, truncated, trails, decay)))

    def state_dict(self) -> np.ndarray:
        return self._paid_while_away

    def load_state_dict(self, state: np.ndarray) -> None:
        self._paid_while_away[:] = state
