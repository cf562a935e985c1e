"""HAPPO (Kuba et al. 2022): policies are updated one after another, each allowing for those before it."""

import torch
from torch import Tensor

from marl_runtime.learners.losses import standardised
from marl_runtime.learners.on_policy.minibatch_sgd import SGDTask
from marl_runtime.learners.on_policy.ppo import PPO
from marl_runtime.learners.sequential import Sequential


class HAPPO(Sequential, PPO):
    def prepare_advantages(self, advantages: list[Tensor], acted: list[Tensor]) -> list[Tensor]:
        """Under a common reward, all agents climb the one advantage of the joint action."""
        if not self.settings.common_reward:
            return super().prepare_advantages(advantages, acted)
        anyone_acted = torch.cat(acted, -1).any(-1, keepdim=True)
        joint = standardised(torch.cat(advantages, -1).mean(-1, keepdim=True), anyone_acted)
        return [joint.expand_as(own) for own in advantages]

    def fit(self, advantages: list[Tensor], critic_tasks: list[SGDTask]) -> None:
        *earlier, last = self.update_order()
        for index in earlier:
            self.fit_policy(index, task := self.policy_task(index, advantages))
            ratio = self.log_ratios(index, task).sum(-1, keepdim=True).exp()
            advantages = [own * ratio for own in advantages]
        self.fit_policy(last, self.policy_task(last, advantages))
        self.descend({}, critic_tasks)

    def fit_policy(self, index: int, task: SGDTask) -> None:
        """The task's advantages have been multiplied by the ratios of the policies updated so far."""
        self.descend({index: task})
