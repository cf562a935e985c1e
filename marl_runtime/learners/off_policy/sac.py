"""MASAC and ISAC: soft actor-critic (Haarnoja et al. 2018), with a temperature for each policy."""

import math
from collections.abc import Sequence
from itertools import starmap
from operator import itemgetter

import torch
from torch import Tensor, nn

from marl_runtime.buffers.storage import map_tensors
from marl_runtime.learners.base import Context
from marl_runtime.learners.group import Group
from marl_runtime.learners.joint_policy import PolicyOutput
from marl_runtime.learners.losses import Loss
from marl_runtime.learners.off_policy.actor_critic import ActionSample, ActorCritic
from marl_runtime.learners.off_policy.batches import EVERY, NEXT, NOW, Batch
from marl_runtime.learners.off_policy.q_critic import Trace
from marl_runtime.learners.settings import SACSettings
from marl_runtime.networks.layers import concatenate

_LOG_ALPHA_RANGE = (-12.0, 4.0)


class SAC(ActorCritic[SACSettings]):
    Settings = SACSettings
    HEAD = "squashed_gaussian"
    CLIMBS_SMALLER_TWIN = True

    def __init__(self, groups: Sequence[Group[SACSettings]], context: Context) -> None:
        super().__init__(groups, context)
        self._log_alphas = []
        for index, group in enumerate(groups):
            log_alpha = nn.ParameterList([torch.full((1,), math.log(group.settings.alpha))])
            self._log_alphas.append(
                self.make_optimiser(log_alpha, group.settings.model_copy(update={"weight_decay": 0}))
            )
            self.parts[f"temperature {index}"] = self._log_alphas[-1]

    def alpha(self, index: int) -> Tensor:
        return self._log_alphas[index].weights[0].exp()

    def explore(self, group: Group[SACSettings], outputs: Tensor) -> Tensor:
        return group.policy.head.sample(outputs)

    def draw(self, index: int, output: PolicyOutput) -> ActionSample:
        return ActionSample(*output[:2], *self.groups[index].policy.head.relaxed_with_entropy(output.outputs))

    def sample_actions(
        self, batch: Batch, trains_policy: bool
    ) -> tuple[list[ActionSample], list[ActionSample]]:
        with torch.set_grad_enabled(trains_policy):
            samples = (*starmap(self.draw, enumerate(self.outputs(self.policies, batch, EVERY))),)
        now = map_tensors(itemgetter(NOW), samples) if trains_policy else ()
        return [*now], [*map_tensors(lambda x: x.detach()[NEXT], samples)]

    def next_bonuses(self, batch: Batch, following: Sequence[ActionSample]) -> Tensor:
        bonuses = [self.alpha(index) * _entropy(sample) for index, sample in enumerate(following)]
        return concatenate(bonuses) * batch.present

    def policy_loss(
        self, group: Group[SACSettings], batch: Batch, sample: ActionSample, values: Tensor
    ) -> Loss:
        alpha, entropy = self.alpha(self.index_of(group)), _entropy(sample)
        loss, logs = super().policy_loss(group, batch, sample, values + alpha * entropy)
        return loss, logs | {
            "entropy": batch.mean(entropy.detach(), self.loss_mask(group, batch)),
            "alpha": alpha,
        }

    def improve_policies(
        self, batch: Batch, others: list[Tensor], now: Sequence[ActionSample], traces: Sequence[list[Trace]]
    ) -> None:
        super().improve_policies(batch, others, now, traces)
        for group, log_alpha, sample in zip(self.groups, self._log_alphas, now, strict=True):
            if group.settings.tune_alpha:
                # The loss is log(alpha) times the excess of entropy, so that excess is its gradient.
                share = self.now(group.settings.target_entropy)
                excess = _entropy(sample).detach() - group.policy.head.target_entropy(
                    sample.outputs.detach(), share
                )
                log_alpha.step(batch.mean(excess, self.loss_mask(group, batch))[None])
                log_alpha.weights.clamp_(*_LOG_ALPHA_RANGE)


def _entropy(sample: ActionSample) -> Tensor:
    assert sample.entropy is not None
    return sample.entropy
