"""A minibatch as PPO's losses read it. Tensors are (T, B, A, ...): steps, chunks of a rollout, agents."""

from typing import NamedTuple

from torch import Tensor

from marl_runtime.learners.joint_policy import PolicyInput
from marl_runtime.learners.losses import weighted_sum
from marl_runtime.networks.recurrent import History


class PolicyBatch(NamedTuple):
    obs: tuple[Tensor, ...]
    mask: Tensor | None
    hidden_state: Tensor
    keep: Tensor
    actions: Tensor
    log_probs: Tensor
    """Of the actions, when they were drawn."""
    advantages: Tensor
    loss_mask: Tensor
    """Where the agent acted."""
    extra: dict[str, Tensor]
    weights: Tensor | None = None

    def mean(self, rows: Tensor) -> Tensor:
        """The mean of `rows`, (T, B, A), where the loss mask is true."""
        return weighted_sum(rows, self.weights)

    def policy_input(self) -> PolicyInput:
        history = History(self.hidden_state[0], self.keep, self.loss_mask)
        return PolicyInput(self.obs, self.mask, history, self.loss_mask, self.actions)


class CriticBatch(NamedTuple):
    """Values are in the units of the critic's outputs."""

    sources: tuple
    hidden_state: Tensor
    keep: Tensor
    old_values: Tensor
    targets: Tensor
    loss_mask: Tensor
    weights: Tensor | None = None

    def mean(self, rows: Tensor) -> Tensor:
        return weighted_sum(rows, self.weights)
