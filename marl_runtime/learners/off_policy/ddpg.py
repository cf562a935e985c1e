"""MADDPG and IDDPG (Lowe et al. 2017). MATD3 is the same with twins, a policy delay and target noise."""

from collections.abc import Sequence

import torch
from torch import Tensor

from marl_runtime.learners.base import Context
from marl_runtime.learners.group import Group
from marl_runtime.learners.off_policy.actor_critic import ActionSample, ActorCritic
from marl_runtime.learners.off_policy.batches import NEXT, NOW, Batch
from marl_runtime.learners.settings import DDPGSettings
from marl_runtime.networks.action_parts import ILLEGAL

_TARGET_NOISE_LIMIT = 2.5  # In standard deviations: TD3's 0.5 for a noise of 0.2.


class DDPG(ActorCritic[DDPGSettings]):
    HEAD = "squashed"

    def __init__(self, groups: Sequence[Group[DDPGSettings]], context: Context) -> None:
        super().__init__(groups, context)
        self._target_policies = self.add_policy_targets()

    def explore(self, group: Group[DDPGSettings], outputs: Tensor) -> Tensor:
        head = group.policy.head
        return head.jitter(head.sample(outputs), group.settings.action_noise)

    def sample_actions(
        self, index: int, batch: Batch, trains_policy: bool
    ) -> tuple[ActionSample | None, ActionSample]:
        group = self.groups[index]
        head, noise = group.policy.head, group.settings.target_noise
        with torch.no_grad():
            outputs = self.outputs(index, self._target_policies[index], batch, NEXT)
            action = (
                head.jitter(head.sample(outputs), noise, _TARGET_NOISE_LIMIT * noise)
                if noise
                else head.greedy(outputs)
            )
            following = ActionSample(outputs, head.encode(action))
        if not trains_policy:
            return None, following
        outputs, penalty = self.outputs(index, group.policy, batch, NOW), None
        if group.settings.output_penalty:
            legal = outputs if batch.observed.masks[index] is None else outputs * (outputs > ILLEGAL)
            penalty = -group.settings.output_penalty * legal.square().mean(-1)
        return ActionSample(outputs, head.relaxed(outputs), penalty), following
