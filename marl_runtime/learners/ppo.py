"""PPO with central or local critics: MAPPO and IPPO (Yu et al. 2022)."""

import math
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from marl_runtime.buffers.frames import Observed
from marl_runtime.buffers.rollout import Record, Rollout
from marl_runtime.buffers.storage import bytes_of, chunked, map_tensors
from marl_runtime.envs.contract import AgentID, Frame, Step
from marl_runtime.envs.trees import Tree
from marl_runtime.learners.actors import Actors
from marl_runtime.learners.base import Context, Group, Learner
from marl_runtime.learners.critic_plans import plan_critics, reader_for
from marl_runtime.learners.fitting import Fitter, Job
from marl_runtime.learners.losses import clipped_surrogate, standardised
from marl_runtime.learners.optimiser import Optimiser
from marl_runtime.learners.settings import PPOSettings
from marl_runtime.learners.value_critic import ValueCritic, agent_ended, kept_before
from marl_runtime.networks.recurrent import History

_AUTO_STEPS, _AUTO_LEAST_LENGTH, _AUTO_BYTES = 2500, 25, 512 * 2**20
_POLICY_LOGS = ("policy_loss", "entropy", "ratio", "kl", "policy_grad_norm")
_CRITIC_LOGS = ("critic_loss", "critic_grad_norm")
_LARGEST_LOG_RATIO = 20.0


class PolicyData(NamedTuple):
    obs: tuple[Tensor, ...]
    mask: Tensor | None
    memory: Tensor
    keep: Tensor
    actions: Tensor
    log_probs: Tensor
    advantages: Tensor
    counted: Tensor
    """Where the agent acted."""


def log_ratio_and_entropy(group: Group, data: PolicyData) -> tuple[Tensor, Tensor]:
    """How much likelier the stored actions are now than when they were drawn. 0 where nobody acted."""
    outputs, _ = group.policy(data.obs, data.mask, History(data.memory[0], data.keep, data.counted))
    log_probs, entropy = group.policy.head.score(outputs, data.actions)
    return ((log_probs - data.log_probs) * data.counted).clamp(max=_LARGEST_LOG_RATIO), entropy


def policy_loss(
    group: Group[PPOSettings], progress: float, data: PolicyData, weights: Tensor
) -> tuple[Tensor, Tensor]:
    log_ratio, entropy = log_ratio_and_entropy(group, data)
    ratio = log_ratio.exp()
    surrogate = (clipped_surrogate(ratio, data.advantages, group.settings.clip) * weights).sum()
    entropy = (entropy * weights).sum()
    with torch.no_grad():
        kl = ratio - 1 - log_ratio
        logged = torch.stack([surrogate, entropy, (ratio * weights).sum(), (kl * weights).sum()])
    bonus = group.settings.entropy_coef * (1 - progress if group.settings.entropy_decay else 1)
    return surrogate - bonus * entropy, logged


class PPO(Learner):
    HEAD = "gaussian"

    def __init__(self, groups: Sequence[Group[PPOSettings]], context: Context) -> None:
        super().__init__(context)
        self.groups, settings = groups, groups[0].settings
        self.reader = reader_for(groups, [group.settings.critic_input for group in groups], context)
        self.actors = Actors(groups, self.reader, context)
        self.rollout = self._make_rollout(settings)
        self.optimisers = [Optimiser(group.policy, group.settings) for group in groups]
        self.critics = [
            ValueCritic(plan, groups[plan.members[0]].settings, context)
            for plan in plan_critics(groups, self.reader, context.spec)
        ]
        self.fitter = Fitter(settings.epochs, settings.minibatches, context.threads)
        self.parts |= {"actors": self.actors, "rollout": self.rollout}
        self.parts |= {f"policy {index}": part for index, part in enumerate(self.optimisers)}
        self.parts |= {f"critic {index}": part for index, part in enumerate(self.critics)}
        self._taken: tuple[Observed, tuple[Tensor, ...], tuple[Tensor, ...]]

    def forget(self) -> None:
        self.actors.forget_all()
        self.rollout.clear()
        for critic in self.critics:
            critic.memory = torch.zeros_like(critic.memory)

    @torch.inference_mode()
    def act(self, frame: Frame) -> dict[AgentID, Tree]:
        observed = self.reader.read(frame)
        self.rollout.remember(self.actors.memories)
        pairs = zip(self.groups, self.actors.outputs(observed), strict=True)
        actions, log_probs = zip(*(group.policy.head.sample_scored(x) for group, x in pairs), strict=True)
        self._taken = observed, actions, log_probs
        return self.actors.for_env(actions)

    @torch.no_grad()
    def observe(self, step: Step) -> None:
        reader, rollout = self.reader, self.rollout
        if rollout.is_last_step or step.current is not step.reached:
            cut = np.any([step.truncations[agent] for agent in reader.agents], 0) | rollout.is_last_step
            if cut.any():
                rollout.add_cut(reader.tensor(np.flatnonzero(cut)), reader.read(step.reached))
        acts_next, env_ended = reader.read(step.current).acting, reader.tensor(step.ended[:, None].copy())
        rollout.add(Record(*self._taken, reader.outcome(step), acts_next, env_ended))
        self.actors.forget_ended(step)
        if rollout.filled == rollout.length:
            self._update()
        super().observe(step)

    def close(self) -> None:
        self.fitter.close()

    def policy_job(self, index: int, advantages: Tensor) -> Job:
        """The job that fits one group's policy, given its agents' advantages, (T, E, A)."""
        group, record, columns = self.groups[index], self.rollout.records.fields, self.reader.columns[index]
        memories = self.rollout.memories.fields[index]
        data = PolicyData(
            obs=record.observed.sources[index],
            mask=record.observed.masks[index],
            memory=memories[:0],
            keep=kept_before(agent_ended(record)[..., columns]),
            actions=record.actions[index],
            log_probs=record.log_probs[index],
            advantages=advantages,
            counted=record.observed.acting[..., columns],
        )
        data = map_tensors(partial(chunked, length=self.chunk_length(index)), data)
        memory = chunked(memories, 1) if group.settings.recurrent else data.actions[..., :0]
        size = len(group.agents) * sum(group.settings.hidden)
        return Job(
            self.optimisers[index],
            data._replace(memory=memory),
            partial(policy_loss, group, self.progress),
            size,
        )

    def chunk_length(self, index: int) -> int:
        return self.rollout.chunk_length if self.groups[index].settings.recurrent else 1

    def fit(self, advantages: list[Tensor], critic_jobs: list[Job]) -> tuple[list[Tensor], list[Tensor]]:
        """Train every network. Returns what each policy logged, and what each critic did."""
        jobs = [self.policy_job(index, each) for index, each in enumerate(advantages)]
        logs = self.fitter.fit(jobs + critic_jobs, self.progress)
        return logs[: len(jobs)], logs[len(jobs) :]

    def _update(self) -> None:
        record, columns = self.rollout.records.fields, self.reader.columns
        acted = [record.observed.acting[..., own] for own in columns]
        by_group: dict[int, Tensor] = {}
        critic_jobs = []
        for critic in self.critics:
            advantages, job = critic.assess(self.rollout)
            sizes = [len(self.groups[member].agents) for member in critic.plan.members]
            by_group |= dict(zip(critic.plan.members, advantages.split(sizes, -1), strict=True))
            critic_jobs.append(job)
        policy_logs, critic_logs = self.fit(
            [standardised(by_group[i], x) for i, x in enumerate(acted)], critic_jobs
        )

        # Statistics move only now, so that the update saw observations as the policies did when they acted.
        for index, group in enumerate(self.groups):
            group.policy.inputs.track([record.observed.sources[index]], acted[index])
            self.log(group, **dict(zip(_POLICY_LOGS, policy_logs[index], strict=True)))
        for critic, logs in zip(self.critics, critic_logs, strict=True):
            critic.track(record)
            for member in critic.plan.members:
                self.log(self.groups[member], **dict(zip(_CRITIC_LOGS, logs, strict=True)))
        self.rollout.clear()
        self.updates += 1

    def _make_rollout(self, settings: PPOSettings) -> Rollout:
        observed, outcome = self.reader.blank()
        actions, memories = self.actors.blank_actions(), tuple(memory[0] for memory in self.actors.memories)
        log_probs = tuple(action[:, 0] for action in actions)
        blank = Record(observed, actions, log_probs, outcome, observed.acting, observed.acting[:1])
        num_envs, length = self.context.num_envs, settings.rollout_length
        if length == "auto":
            wanted = max(math.ceil(_AUTO_STEPS / num_envs), _AUTO_LEAST_LENGTH)
            length = max(min(wanted, _AUTO_BYTES // (bytes_of(blank) * num_envs)), 1)
        return Rollout(blank, memories, length, num_envs, settings.chunk_length)
