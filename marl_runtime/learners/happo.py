"""HAPPO (Kuba et al. 2022): policies are updated one after another, each allowing for those before it."""

import torch
from torch import Tensor

from marl_runtime.buffers.storage import map_tensors
from marl_runtime.learners.fitting import Job
from marl_runtime.learners.ppo import PPO, log_ratio_and_entropy


class HAPPO(PPO):
    def fit(self, advantages: list[Tensor], critic_jobs: list[Job]) -> tuple[list[Tensor], list[Tensor]]:
        factor = torch.ones_like(advantages[0][..., :1])  # The product of the updated agents' ratios.
        logs = {}
        for index in torch.randperm(len(self.groups)).tolist():
            job = self.policy_job(index, advantages[index] * factor)
            (logs[index],) = self.fitter.fit([job], self.progress)
            factor = factor * self._joint_ratio(index, job)
        return [logs[index] for index in sorted(logs)], self.fitter.fit(critic_jobs, self.progress)

    def _joint_ratio(self, index: int, job: Job) -> Tensor:
        """(T, E, 1). One run of steps at a time, to bound the memory and to undo the chunking."""
        num_envs, runs = self.context.num_envs, []
        for first in range(0, job.chunks, num_envs):
            data = map_tensors(lambda x, first=first: x[:, first : first + num_envs], job.data)  # type: ignore[misc]
            runs.append(log_ratio_and_entropy(self.groups[index], data)[0])
        return torch.cat(runs)[: self.rollout.length].sum(-1, keepdim=True).exp()
