"""MASAC and ISAC: soft actor-critic (Haarnoja et al. 2018), with a temperature for each policy."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from marl_runtime.learners.base import Context
from marl_runtime.learners.group import Group
from marl_runtime.learners.losses import mean_weights
from marl_runtime.learners.off_policy.actor_critic import ActionSample, ActorCritic
from marl_runtime.learners.off_policy.batches import EVERY, NEXT, NOW, Batch
from marl_runtime.learners.optimiser import Optimiser
from marl_runtime.learners.settings import SACSettings

_LOG_ALPHA_RANGE = (-12.0, 4.0)


class SAC(ActorCritic[SACSettings]):
    HEAD = "squashed_gaussian"
    CLIMBS_SMALLER_TWIN = True

    def __init__(self, groups: Sequence[Group[SACSettings]], context: Context) -> None:
        super().__init__(groups, context)
        self._log_alphas = []
        for index, group in enumerate(groups):
            log_alpha = nn.ParameterList([torch.full((1,), math.log(group.settings.alpha))]).to(
                context.device
            )
            self._log_alphas.append(
                Optimiser(log_alpha, group.settings.model_copy(update={"weight_decay": 0}))
            )
            self.parts[f"temperature {index}"] = self._log_alphas[-1]

    def explore(self, group: Group[SACSettings], outputs: Tensor) -> Tensor:
        return group.policy.head.sample(outputs)

    def sample_actions(
        self, index: int, batch: Batch, trains_policy: bool
    ) -> tuple[ActionSample | None, ActionSample]:
        group, alpha = self.groups[index], self._log_alphas[index].weights.exp()
        with torch.set_grad_enabled(trains_policy):
            outputs = self.outputs(index, group.policy, batch, EVERY)
            actions, entropy = group.policy.head.relaxed_with_entropy(outputs)
        following = ActionSample(outputs[NEXT], actions[NEXT].detach(), alpha * entropy[NEXT].detach())
        if not trains_policy:
            return None, following
        self._tune_alpha(index, batch, outputs[NOW].detach(), entropy[NOW].detach())
        return ActionSample(outputs[NOW], actions[NOW], alpha * entropy[NOW]), following

    def _tune_alpha(self, index: int, batch: Batch, outputs: Tensor, entropy: Tensor) -> None:
        group, log_alpha = self.groups[index], self._log_alphas[index]
        weights = mean_weights(batch.loss_mask[..., self.reader.columns[index]])
        self.log(group, entropy=(entropy * weights).sum(), alpha=log_alpha.weights[0].exp())
        if group.settings.tune_alpha:
            # The loss is log(alpha) times the excess of entropy, so that excess is its gradient.
            excess = entropy - group.policy.head.target_entropy(outputs, group.settings.target_entropy)
            log_alpha.step((excess * weights).sum()[None], self.progress)
            log_alpha.weights.clamp_(*_LOG_ALPHA_RANGE)
