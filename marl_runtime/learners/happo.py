"""HAPPO (Kuba et al. 2022): policies are updated one after another, each allowing for those before it."""

import torch
from torch import Tensor

from marl_runtime.learners.fitting import Job
from marl_runtime.learners.ppo import PPO


class HAPPO(PPO):
    def fit(self, advantages: list[Tensor], critic_jobs: list[Job]) -> tuple[list[Tensor], list[Tensor]]:
        factor = torch.ones_like(advantages[0][..., :1])  # The product of the updated agents' ratios.
        logs = {}
        for index in torch.randperm(len(self.groups)).tolist():
            job = self.policy_job(index, advantages[index] * factor)
            (logs[index],) = self.fitter.fit([job], self.progress)
            if len(logs) < len(self.groups):
                factor = factor * self.log_ratios(index, job).sum(-1, keepdim=True).exp()
        return [logs[index] for index in sorted(logs)], self.fitter.fit(critic_jobs, self.progress)
