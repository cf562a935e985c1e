"""HAPPO (Kuba et al. 2022): policies are updated one after another, each allowing for those before it."""

import torch
from torch import Tensor

from marl_runtime.learners.on_policy.minibatch_sgd import SGDTask
from marl_runtime.learners.on_policy.ppo import PPO


class HAPPO(PPO):
    def fit(self, advantages: list[Tensor], critic_tasks: list[SGDTask]) -> tuple[list[Tensor], list[Tensor]]:
        factor = torch.ones_like(advantages[0][..., :1])  # The product of the updated agents' ratios.
        logs = {}
        for index in torch.randperm(len(self.groups)).tolist():
            task = self.policy_task(index, advantages[index] * factor)
            (logs[index],) = self.sgd.fit([task], self.progress)
            if len(logs) < len(self.groups):
                factor = factor * self.log_ratios(index, task).sum(-1, keepdim=True).exp()
        return [logs[index] for index in sorted(logs)], self.sgd.fit(critic_tasks, self.progress)
