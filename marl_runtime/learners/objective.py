"""What a learner's values are values of: whose rewards, up to which end, and in what units."""

import logging
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from marl_runtime.buffers.columns import by_column
from marl_runtime.buffers.frames import FrameReader
from marl_runtime.buffers.transfer import upload
from marl_runtime.envs.contract import Frame, Step
from marl_runtime.learners.base import Context
from marl_runtime.learners.group import Group
from marl_runtime.learners.reward_scale import RewardScaler, Scale
from marl_runtime.learners.settings import LearningSettings
from marl_runtime.learners.time_limits import ClockWatch

# A value is out of range once it passes it by this share of its width, plus an untrained network's error.
_RANGE_MARGIN, _NETWORK_ERROR = 0.25, 2.0


def _unscaled(values: Tensor, scale: Scale) -> Tensor:
    mean, std = upload(torch.from_numpy(np.array(scale[:2], np.float32)), values.device)
    return torch.addcmul(mean, values, std)


class Objective:
    """Its C columns are the learner's agents or, if `as_one`, the whole team."""

    def __init__(
        self,
        groups: Sequence[Group[LearningSettings]],
        reader: FrameReader,
        context: Context,
        central: Sequence[bool],
        as_one: bool = False,
    ) -> None:
        """`central` says for each group whether its values come from more than its own observations."""
        self._settings = settings = groups[0].settings
        self._reader, self.as_one = reader, as_one
        self._teammates = context.teammates or reader.agents
        pools: list[int] = []
        for group, is_central in zip(groups, central, strict=True):
            first, apart = len(set(pools)), is_central or group.policy.inputs.ids
            pools += [first + (slot if apart else 0) for slot in range(len(group.agents))]
        self.columns = 1 if as_one else len(pools)
        self.scaler = RewardScaler(
            np.array(pools[: self.columns]), context.num_envs, settings.gamma, settings.normalize_rewards
        )
        self.scale: Scale
        """As of the latest `scaled_rewards`."""
        by_agent = np.repeat(central, [len(group.agents) for group in groups])
        self._clocks = ClockWatch(context.spec, reader.agents, by_agent, reader.reads_state)
        self._has_warned = False

    def observe(self, frame: Frame, step: Step) -> tuple[np.ndarray, np.ndarray]:
        """The reward that each agent learns from, (E, N), and where a time limit ended the team, (E, 1)."""
        if self._settings.bootstrap_time_limits == "auto":
            self._clocks.observe(frame, step)
        if not self._settings.common_reward:
            return by_column(step.rewards, self._reader.agents), np.zeros((len(step.ended), 1), bool)
        alive, rewards, terminated, truncated = (
            by_column(values, self._teammates)
            for values in (frame.alive, step.rewards, step.terminations, step.truncations)
        )
        paid = np.maximum((alive | (rewards != 0)).sum(-1, keepdims=True), 1)
        common = (rewards.sum(-1, np.float64, keepdims=True) / paid).astype(np.float32)
        at_limit = (truncated & ~terminated).any(-1) & step.ended
        return common.repeat(len(self._reader.agents), -1), at_limit[:, None]

    def limits_end(self) -> np.ndarray:
        """Bool (C,): nothing is bootstrapped from the frame in which this column is truncated."""
        if self._settings.bootstrap_time_limits != "auto":
            return np.full(self.columns, not self._settings.bootstrap_time_limits)
        return self._clocks.clocked()[: self.columns]

    def scaled_rewards(self, *transitions: np.ndarray) -> Tensor:
        """Takes the arguments of `RewardScaler`."""
        rewards, self.scale = self.scaler(*transitions)
        return torch.from_numpy(rewards)

    def bounds(self) -> Tensor:
        """(2, C): the least and the greatest value that may be bootstrapped from."""
        bounds = np.array([self.scale.low, self.scale.high], np.float32)
        if not self._settings.bound_values:
            bounds[0], bounds[1] = -np.inf, np.inf
        return torch.from_numpy(bounds)

    def real(self, values: Tensor) -> Tensor:
        """`values`, (..., C), in the env's units. The scale is read anew, since no checkpoint holds it."""
        zeros = np.zeros((1, self.columns))
        _, scale = self.scaler(zeros, zeros, zeros, zeros.astype(bool), self.limits_end())
        return _unscaled(values, scale)

    def real_means(self, means: Tensor) -> Tensor:
        """Each column's mean value, (C,), in the env's units, by the latest scale."""
        return _unscaled(means, self.scale)

    def warn_if_out_of_range(self, real_means: Tensor, slack: Tensor | float = 0.0) -> None:
        """`slack` widens the range, in scaled units."""
        if self._has_warned:
            return
        mean, std, low, high = (np.broadcast_to(x, len(real_means)) for x in self.scale)
        least, most = np.minimum(low, 0), np.maximum(high, 0)  # Values begin at 0.
        margin = _RANGE_MARGIN * (most - least) + _NETWORK_ERROR + float(slack)
        found, rounding = real_means.cpu().numpy(), 1e-6 * np.abs(mean)
        outside = (found - mean < (least - margin) * std - rounding) | (
            found - mean > (most + margin) * std + rounding
        )
        for column in np.flatnonzero(outside)[:1]:
            self._has_warned = True
            logging.getLogger("marl_runtime").warning(
                "The values of %s average %.3g, but its rewards allow only %.3g to %.3g. Training is "
                "diverging. Try a lower lr or gamma, and leave bound_values and bootstrap_time_limits unset.",
                "the team" if self.as_one else f"agent {self._reader.agents[column]!r}",
                found[column],
                *((mean + bound * std)[column] for bound in (low, high)),
            )

    def state_dict(self) -> dict[str, Any]:
        return {"scaler": self.scaler.state_dict(), "clocks": self._clocks.state_dict()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.scaler.load_state_dict(state["scaler"])
        self._clocks.load_state_dict(state["clocks"])
