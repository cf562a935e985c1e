"""MADDPG and IDDPG (Lowe et al. 2017). MATD3 is the same with twins, a policy delay and target noise."""

from collections.abc import Sequence
from itertools import starmap

import torch
from torch import Tensor

from marl_runtime.learners.base import Context
from marl_runtime.learners.group import Group
from marl_runtime.learners.joint_policy import PolicyOutput
from marl_runtime.learners.losses import Loss
from marl_runtime.learners.off_policy.actor_critic import ActionSample, ActorCritic
from marl_runtime.learners.off_policy.batches import NEXT, NOW, Batch
from marl_runtime.learners.settings import DDPGSettings, TD3Settings
from marl_runtime.networks.action_parts import ILLEGAL

_TARGET_NOISE_LIMIT = 2.5  # In standard deviations: TD3's 0.5 for a noise of 0.2.


class DDPG(ActorCritic[DDPGSettings]):
    Settings = DDPGSettings
    HEAD = "squashed"

    def __init__(self, groups: Sequence[Group[DDPGSettings]], context: Context) -> None:
        super().__init__(groups, context)
        self.target_policies = self.add_policy_targets()

    def explore(self, group: Group[DDPGSettings], outputs: Tensor) -> Tensor:
        head = group.policy.head
        return head.jitter(head.sample(outputs), self.now(group.settings.action_noise))

    def draw(self, index: int, output: PolicyOutput) -> ActionSample:
        return ActionSample(*output[:2], self.groups[index].policy.head.relaxed(output.outputs))

    def sample_actions(
        self, batch: Batch, trains_policy: bool
    ) -> tuple[list[ActionSample], list[ActionSample]]:
        with torch.no_grad():
            following = [
                *map(self._target_sample, self.groups, self.outputs(self.target_policies, batch, NEXT))
            ]
        outputs = self.outputs(self.policies, batch, NOW) if trains_policy else []
        return [*starmap(self.draw, enumerate(outputs))], following

    def policy_loss(
        self, group: Group[DDPGSettings], batch: Batch, sample: ActionSample, values: Tensor
    ) -> Loss:
        if penalty := self.now(group.settings.output_penalty):
            is_masked = batch.observed.masks[self.index_of(group)] is not None
            legal = sample.outputs * (sample.outputs > ILLEGAL) if is_masked else sample.outputs
            values = values - penalty * legal.square().mean(-1)
        return super().policy_loss(group, batch, sample, values)

    def _target_sample(self, group: Group[DDPGSettings], output: PolicyOutput) -> ActionSample:
        head, outputs = group.policy.head, output.outputs
        if noise := self.now(group.settings.target_noise):
            action = head.jitter(head.sample(outputs), noise, _TARGET_NOISE_LIMIT * noise)
        else:
            action = head.greedy(outputs)
        return ActionSample(*output[:2], head.encode(action))


class TD3(DDPG):
    Settings = TD3Settings
