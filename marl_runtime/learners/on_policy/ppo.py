"""PPO with central or local critics: MAPPO and IPPO (Yu et al. 2022)."""

import math
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from marl_runtime.buffers.frames import Observed, Outcome
from marl_runtime.buffers.rollout import Record, Rollout
from marl_runtime.buffers.storage import bytes_of, chunked, map_tensors
from marl_runtime.envs.contract import AgentID, Frame, Step
from marl_runtime.envs.trees import Tree
from marl_runtime.learners.actors import Actors
from marl_runtime.learners.base import Context, Learner
from marl_runtime.learners.critic_plans import plan_critics, reader_for
from marl_runtime.learners.group import Group
from marl_runtime.learners.losses import clipped_surrogate, standardised
from marl_runtime.learners.objective import Objective
from marl_runtime.learners.on_policy.credit import CreditAssigner
from marl_runtime.learners.on_policy.minibatch_sgd import MinibatchSGD, SGDTask, shard_size
from marl_runtime.learners.on_policy.value_critic import ValueCritic, agent_ended, kept_before
from marl_runtime.learners.optimiser import Optimiser
from marl_runtime.learners.settings import PPOSettings
from marl_runtime.networks.action_parts import Gaussian
from marl_runtime.networks.recurrent import History

_AUTO_STEPS, _AUTO_LEAST_LENGTH, _AUTO_BYTES = 2500, 25, 512 * 2**20
_AUTO_CHUNK_LENGTH = 125
_POLICY_LOGS = ("policy_loss", "entropy", "ratio", "kl", "policy_grad_norm")
_CRITIC_LOGS = ("critic_loss", "critic_grad_norm")
_LARGEST_LOG_RATIO = 20.0


class PolicyData(NamedTuple):
    obs: tuple[Tensor, ...]
    mask: Tensor | None
    hidden_state: Tensor
    keep: Tensor
    actions: Tensor
    log_probs: Tensor
    advantages: Tensor
    loss_mask: Tensor
    """Where the agent acted."""


def replay_policy(group: Group, data: PolicyData) -> tuple[Tensor, Tensor, Tensor]:
    """The policy's outputs and entropy, between them the log of how much likelier the stored actions are
    now than when they were drawn. That is 0 where nobody acted.
    """
    outputs, _ = group.policy(data.obs, data.mask, History(data.hidden_state[0], data.keep, data.loss_mask))
    log_probs, entropy = group.policy.head.score(outputs, data.actions)
    return outputs, ((log_probs - data.log_probs) * data.loss_mask).clamp(max=_LARGEST_LOG_RATIO), entropy


def policy_loss(
    group: Group[PPOSettings], progress: float, data: PolicyData, weights: Tensor
) -> tuple[Tensor, Tensor]:
    outputs, log_ratio, entropy = replay_policy(group, data)
    ratio = log_ratio.exp()
    surrogate = (clipped_surrogate(ratio, data.advantages, group.settings.clip) * weights).sum()
    entropy = (entropy * weights).sum()
    with torch.no_grad():
        kl = ratio - 1 - log_ratio
        logged = torch.stack([surrogate, entropy, (ratio * weights).sum(), (kl * weights).sum()])
    bonus = group.settings.entropy_coef * (1 - progress if group.settings.entropy_decay else 1)
    loss = surrogate - bonus * entropy
    if group.settings.bound_penalty and isinstance(overshoot := group.policy.head.overshoot(outputs), Tensor):
        loss = loss + group.settings.bound_penalty * (overshoot * weights).sum()
    return loss, logged


class PPO(Learner):
    HEAD = "gaussian"

    def __init__(self, groups: Sequence[Group[PPOSettings]], context: Context) -> None:
        super().__init__(context)
        self.groups, settings = groups, groups[0].settings
        self.reader = reader_for(groups, [group.settings.critic_input for group in groups], context)
        self.actors = Actors(groups, self.reader, context)
        self.rollout = self._make_rollout(settings)
        self.optimisers = [Optimiser(group.policy, group.settings) for group in groups]
        for group, optimiser in zip(groups, self.optimisers, strict=True):
            log_stds: list[Tensor] = [p.log_std for p in group.policy.head.parts if isinstance(p, Gaussian)]
            optimiser.speed_up(log_stds, group.settings.std_lr_factor)
        central = [group.settings.critic_input != "own" for group in groups]
        self.objective = Objective(groups, self.reader, context, central)
        self.assign_credit = CreditAssigner(self.objective, self.reader, settings)
        self.critics = [
            ValueCritic(plan, groups[plan.members[0]].settings, context)
            for plan in plan_critics(groups, self.reader, context.spec)
        ]
        self.sgd = MinibatchSGD(settings.epochs, settings.minibatches, context.threads)
        self.parts |= {"actors": self.actors, "rollout": self.rollout}
        self.parts |= {"objective": self.objective, "credit": self.assign_credit}
        self.parts |= {f"policy {index}": part for index, part in enumerate(self.optimisers)}
        self.parts |= {f"critic {index}": part for index, part in enumerate(self.critics)}
        self._taken: tuple[Observed, tuple[Tensor, ...], tuple[Tensor, ...]]
        self._frame: Frame

    def forget(self) -> None:
        self.actors.forget_all()
        self.rollout.clear()
        self.objective.scaler.forget()
        for critic in self.critics:
            critic.hidden_state = torch.zeros_like(critic.hidden_state)

    @torch.inference_mode()
    def act(self, frame: Frame) -> dict[AgentID, Tree]:
        observed = self.reader.read(frame)
        self.rollout.remember(self.actors.hidden_states)
        pairs = zip(self.groups, self.actors.outputs(observed), strict=True)
        actions, log_probs = zip(*(group.policy.head.sample_scored(x) for group, x in pairs), strict=True)
        self._frame, self._taken = frame, (observed, actions, log_probs)
        return self.actors.for_env(actions)

    @torch.no_grad()
    def observe(self, step: Step) -> None:
        reader, rollout = self.reader, self.rollout
        rewards, team_truncated = self.objective.observe(self._frame, step)
        if rollout.is_last_step or step.current is not step.reached:
            cut = np.any([team_truncated[:, 0], *(step.truncations[agent] for agent in reader.agents)], 0)
            cut |= rollout.is_last_step
            if cut.any():
                rollout.add_final_observations(reader.tensor(np.flatnonzero(cut)), reader.read(step.reached))
        acts_next, env_ended = reader.read(step.current).acting, reader.tensor(step.ended[:, None].copy())
        outcome = Outcome(
            reader.tensor(rewards), *map(reader.by_agent, (step.terminations, step.truncations))
        )
        rollout.add(Record(*self._taken, outcome, acts_next, env_ended, reader.tensor(team_truncated)))
        self.actors.forget_ended(step)
        if rollout.filled == rollout.length:
            self._update()
        super().observe(step)

    def close(self) -> None:
        self.sgd.close()

    def policy_task(self, index: int, advantages: Tensor) -> SGDTask:
        """The task that fits one group's policy, given its agents' advantages, (T, E, A)."""
        group, record, columns = self.groups[index], self.rollout.records.fields, self.reader.columns[index]
        hidden_states = self.rollout.hidden_states.fields[index]
        data = PolicyData(
            obs=record.observed.sources[index],
            mask=record.observed.masks[index],
            hidden_state=hidden_states[:0],
            keep=kept_before(agent_ended(record)[..., columns]),
            actions=record.actions[index],
            log_probs=record.log_probs[index],
            advantages=advantages,
            loss_mask=record.observed.acting[..., columns],
        )
        data = map_tensors(partial(chunked, length=self.chunk_length(index)), data)
        hidden_state = chunked(hidden_states, 1) if group.settings.recurrent else data.actions[..., :0]
        size = len(group.agents) * sum(group.settings.hidden)
        return SGDTask(
            self.optimisers[index],
            data._replace(hidden_state=hidden_state),
            partial(policy_loss, group, self.progress),
            size,
        )

    def log_ratios(self, index: int, task: SGDTask) -> Tensor:
        """Of a policy's task, (T, E, A). A few runs of steps at a time, to bound the memory."""
        num_envs, runs = self.context.num_envs, []
        size = num_envs * max(1, int(shard_size(task.optimiser) / (task.chunk_size * num_envs)))
        for first in range(0, task.chunks, size):
            data = map_tensors(lambda x, first=first: x[:, first : first + size], task.data)  # type: ignore[misc]
            runs += replay_policy(self.groups[index], data)[1].split(num_envs, 1)
        return torch.cat(runs)[: self.rollout.length]

    def chunk_length(self, index: int) -> int:
        return self.rollout.chunk_length if self.groups[index].settings.recurrent else 1

    def fit(self, advantages: list[Tensor], critic_tasks: list[SGDTask]) -> tuple[list[Tensor], list[Tensor]]:
        """Train every network. Returns what each policy logged, and what each critic did."""
        tasks = [self.policy_task(index, each) for index, each in enumerate(advantages)]
        logs = self.sgd.fit(tasks + critic_tasks, self.progress)
        return logs[: len(tasks)], logs[len(tasks) :]

    def _update(self) -> None:
        record, columns = self.rollout.records.fields, self.reader.columns
        acted = [record.observed.acting[..., own] for own in columns]
        advantages, critic_tasks = self._compute_returns()
        if not self.updates:
            # The first rollout was played with no statistics, so its actions are scored again with them.
            self._track(acted)
            for index, log_probs in enumerate(record.log_probs):
                log_probs += self.log_ratios(index, self.policy_task(index, advantages[index]))
        policy_logs, critic_logs = self.fit(list(map(standardised, advantages, acted)), critic_tasks)
        if self.updates:
            self._track(acted)  # Only now, so that the update saw observations as the policies had.
        for group, logs in zip(self.groups, policy_logs, strict=True):
            self.log(group, **dict(zip(_POLICY_LOGS, logs, strict=True)))
        for critic, logs in zip(self.critics, critic_logs, strict=True):
            for member in critic.plan.members:
                self.log(self.groups[member], **dict(zip(_CRITIC_LOGS, logs, strict=True)))
        self.rollout.clear()
        self.updates += 1

    def _compute_returns(self) -> tuple[list[Tensor], list[SGDTask]]:
        """Each group's advantages, and each critic's task."""
        record, objective = self.rollout.records.fields, self.objective
        credit, present = self.assign_credit(record), self.reader.present(record.observed)
        values, advantages, tasks = torch.empty_like(credit.rewards), torch.empty_like(credit.rewards), []
        for critic in self.critics:
            plan = critic.plan
            critic.network.inputs.track(plan.read(record.observed.sources), plan.read(present))
            own_values, own_advantages, task = critic.compute_returns(
                self.rollout, credit, objective.bounds()
            )
            plan.place(values, own_values)
            plan.place(advantages, own_advantages)
            tasks.append(task)
        means = objective.real_means(values, record.observed.alive)
        objective.warn_if_out_of_range(means)
        for group, columns in zip(self.groups, self.reader.columns, strict=True):
            self.log(group, value=means[columns].mean())
        return [advantages[..., columns] for columns in self.reader.columns], tasks

    def _track(self, acted: list[Tensor]) -> None:
        sources = self.rollout.records.fields.observed.sources
        for group, obs, loss_mask in zip(self.groups, sources, acted, strict=False):
            group.policy.inputs.track([obs], [loss_mask])

    def _make_rollout(self, settings: PPOSettings) -> Rollout:
        observed, outcome = self.reader.blank()
        actions, hidden_states = (
            self.actors.blank_actions(),
            tuple(hidden_state[0] for hidden_state in self.actors.hidden_states),
        )
        log_probs, flag = tuple(action[:, 0] for action in actions), observed.acting[:1]
        blank = Record(observed, actions, log_probs, outcome, observed.acting, flag, flag)
        num_envs, length, chunk = self.context.num_envs, settings.rollout_length, settings.chunk_length
        least = _AUTO_LEAST_LENGTH
        if chunk == "auto":
            chunk = min(_AUTO_CHUNK_LENGTH, self.context.spec.max_steps or _AUTO_CHUNK_LENGTH)
            least = max(least, chunk * any(group.settings.recurrent for group in self.groups))
        if length == "auto":
            wanted = max(math.ceil(_AUTO_STEPS / num_envs), least)
            length = max(min(wanted, _AUTO_BYTES // (bytes_of(blank) * num_envs)), 1)
        return Rollout(blank, hidden_states, length, num_envs, chunk)
