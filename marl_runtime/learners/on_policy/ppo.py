"""PPO with central or local critics: MAPPO and IPPO (Yu et al. 2022)."""

import math
from collections.abc import Mapping, Sequence
from functools import partial
from operator import itemgetter
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor

from marl_runtime.buffers.extra_fields import ExtraFields
from marl_runtime.buffers.frames import Observed, Outcome
from marl_runtime.buffers.rollout import Played, Record, Rollout
from marl_runtime.buffers.storage import bytes_of, chunked, map_tensors
from marl_runtime.buffers.transfer import upload
from marl_runtime.envs.contract import AgentID, Frame, Step
from marl_runtime.envs.trees import Tree
from marl_runtime.learners.actors import Actors
from marl_runtime.learners.base import Context, Learner
from marl_runtime.learners.critic_plans import critic_input, plan_critics, reader_for
from marl_runtime.learners.group import Group
from marl_runtime.learners.joint_policy import JointPolicy, PolicyOutput
from marl_runtime.learners.losses import (
    Loss,
    clipped_surrogate,
    clipped_value_error,
    masked_means,
    standardised,
)
from marl_runtime.learners.objective import Objective
from marl_runtime.learners.on_policy.batches import CriticBatch, PolicyBatch
from marl_runtime.learners.on_policy.credit import CreditAssigner
from marl_runtime.learners.on_policy.magnet import Magnet
from marl_runtime.learners.on_policy.minibatch_sgd import MinibatchSGD, SGDTask, shard_size
from marl_runtime.learners.on_policy.value_critic import ValueCritic, agent_ended, kept_before
from marl_runtime.learners.optimiser import Optimiser
from marl_runtime.learners.settings import PPOSettings
from marl_runtime.networks.action_parts import Gaussian
from marl_runtime.networks.layers import concatenate

_AUTO_STEPS, _AUTO_LEAST_LENGTH, _AUTO_BYTES = 2500, 25, 512 * 2**20
_AUTO_CHUNK_LENGTH = 125
_LARGEST_LOG_RATIO = 20.0


def score(group: Group, batch: PolicyBatch, output: PolicyOutput) -> tuple[Tensor, Tensor]:
    """The log of how much likelier the stored actions are now, 0 where nobody acted; and the entropy."""
    log_probs, entropy = group.policy.head.score(output.outputs, batch.actions)
    return ((log_probs - batch.log_probs) * batch.loss_mask).clamp(max=_LARGEST_LOG_RATIO), entropy


class PPO(Learner):
    Settings: ClassVar[type[PPOSettings]] = PPOSettings
    AUTOREGRESSIVE = True

    def __init__(self, groups: Sequence[Group[PPOSettings]], context: Context) -> None:
        super().__init__(groups, context)
        self.settings = settings = groups[0].settings
        inputs = [critic_input(group.settings, context.spec) for group in groups]
        self.reader = reader_for(groups, inputs, context)
        self.actors = Actors(groups, self.reader, context, scores=True)
        self.policies = self.actors.joint_policies
        self.rollout = self._make_rollout(settings)
        self.optimisers = [self._policy_optimiser(joint) for joint in self.policies]
        self._magnets = [Magnet(x, settings.magnet_tau) for x in self.optimisers if settings.magnet_coef]
        self.objective = Objective(groups, self.reader, context, [kind != "own" for kind in inputs])
        self.assign_credit = CreditAssigner(self.objective, self.reader, settings)
        self.critics = [
            ValueCritic(plan, groups[plan.groups[0]].settings, self)
            for plan in plan_critics(groups, self.reader, context.spec)
        ]
        self.sgd = MinibatchSGD(settings.epochs, settings.minibatches, context.threads)
        sizes = [len(group.agents) for group in groups]
        self._extra = ExtraFields((self.rollout.length, context.num_envs), sizes, context.device)
        self.parts |= {"actors": self.actors, "rollout": self.rollout, "extra fields": self._extra}
        self.parts |= {"objective": self.objective, "credit": self.assign_credit}
        self.parts |= {f"policy {index}": part for index, part in enumerate(self.optimisers)}
        self.parts |= {f"critic {index}": part for index, part in enumerate(self.critics)}
        self._taken: tuple[Observed, tuple[Tensor, ...], tuple[Tensor, ...]]
        self._frame: Frame
        self.played: Played
        """The rollout that is being learned from."""

    def policy_loss(self, group: Group[PPOSettings], batch: PolicyBatch, output: PolicyOutput) -> Loss:
        settings, (log_ratio, entropy) = group.settings, score(group, batch, output)
        ratio = log_ratio.exp()
        surrogate = batch.mean(self.surrogate(settings, ratio, batch.advantages))
        entropy = batch.mean(entropy)
        loss = surrogate - self.coefficient(settings.entropy_coef, settings.entropy_decay) * entropy
        if settings.bound_penalty and isinstance(over := group.policy.head.overshoot(output.outputs), Tensor):
            loss = loss + self.now(settings.bound_penalty) * batch.mean(over)
        with torch.no_grad():
            logs = {"ratio": batch.mean(ratio), "kl": batch.mean(ratio - 1 - log_ratio)}
        return loss, {"policy_loss": surrogate, "entropy": entropy} | logs

    def surrogate(self, settings: PPOSettings, ratio: Tensor, advantages: Tensor) -> Tensor:
        return clipped_surrogate(ratio, advantages, self.now(settings.clip))

    def critic_loss(self, batch: CriticBatch, values: Tensor) -> Loss:
        settings = self.settings
        errors = clipped_value_error(
            values, batch.old_values, batch.targets, settings.value_clip, settings.huber_delta
        )
        loss = batch.mean(errors)
        return self.now(settings.value_coef) * loss, {"critic_loss": loss}

    def prepare_advantages(self, advantages: list[Tensor], acted: list[Tensor]) -> list[Tensor]:
        """From each group's generalised advantages, (T, E, A), to those that its loss reads."""
        return list(map(standardised, advantages, acted))

    def fit(self, advantages: list[Tensor], critic_tasks: list[SGDTask]) -> None:
        """Train every network on the rollout."""
        tasks = [self.policy_task(number, advantages) for number in range(len(self.policies))]
        self.descend(dict(enumerate(tasks)), critic_tasks)

    def descend(self, policy_tasks: Mapping[int, SGDTask], critic_tasks: Sequence[SGDTask] = ()) -> None:
        """Run and log the tasks of some of `policies`, by number, and those of all the critics or none."""
        logs = self.sgd.fit([*policy_tasks.values(), *critic_tasks])
        for number, own in zip(policy_tasks, logs, strict=False):
            for group in self.policies[number].groups:
                self.log(group, policy_grad_norm=own["grad_norm"])
            self.logged |= {name: x for name, x in own.items() if name != "grad_norm"}
        for critic, own in zip(self.critics, logs[len(policy_tasks) :], strict=False):
            norm = own.pop("grad_norm")
            for index in critic.plan.groups:
                self.log(self.groups[index], **own, critic_grad_norm=norm)

    def forget(self) -> None:
        self.actors.forget_all()
        self.rollout.clear()
        self.objective.scaler.forget()
        for critic in self.critics:
            critic.hidden_state.zero_()

    @torch.inference_mode()
    def act(self, frame: Frame) -> dict[AgentID, Tree]:
        observed = self.reader.read(frame)
        self.rollout.remember(self.actors.hidden_states)
        acted = self.actors.act(observed, self._choose)
        self._frame, self._taken = frame, (observed, acted.actions, acted.log_probs)
        return acted.for_env

    def _choose(self, index: int, outputs: Tensor) -> Tensor:
        return self.groups[index].policy.head.sample(outputs)

    @torch.no_grad()
    def observe(self, step: Step) -> None:
        reader, rollout = self.reader, self.rollout
        rewards, team_truncated = self.objective.observe(self._frame, step)
        if rollout.is_last_step or step.current is not step.reached:
            cut = np.any([team_truncated[:, 0], *(step.truncations[agent] for agent in reader.agents)], 0)
            cut |= rollout.is_last_step
            if cut.any():
                rollout.add_final_observations(
                    torch.from_numpy(np.flatnonzero(cut)), reader.read(step.reached)
                )
        acts_next, env_ended = reader.read(step.current).acting, torch.from_numpy(step.ended[:, None].copy())
        outcome = Outcome(
            torch.from_numpy(rewards), *map(reader.by_agent, (step.terminations, step.truncations))
        )
        self._extra.write(rollout.filled, len(step.ended), [self.extra_fields(x, step) for x in self.groups])
        rollout.add(Record(*self._taken, outcome, acts_next, env_ended, torch.from_numpy(team_truncated)))
        self.actors.forget_ended(step)
        if rollout.filled == rollout.length:
            self._update()
        super().observe(step)

    def values(self, frames: Sequence[Frame], actions: Sequence[Mapping[AgentID, Tree]]) -> Tensor:
        observed = upload(self.reader.read_episode(frames), self.context.device)
        values = torch.empty_like(observed.alive, dtype=torch.float32)
        for critic in self.critics:
            critic.plan.place(values, critic.values(observed))
        return self.objective.real(values)[:, 0]

    def close(self) -> None:
        self.sgd.close()

    def policy_task(self, number: int, advantages: Sequence[Tensor]) -> SGDTask:
        """The task that fits one of `policies`, given every group's advantages, (T, E, A)."""
        joint = self.policies[number]
        length = self.rollout.chunk_length if joint.recurrent else 1
        batches = tuple(self._policy_batch(index, advantages[index], length) for index in joint.indices)
        size = sum(len(group.agents) * sum(group.settings.hidden) for group in joint.groups)
        return SGDTask(self.optimisers[number], batches, partial(self._joint_loss, joint), size)

    def log_ratios(self, number: int, task: SGDTask) -> Tensor:
        """Of a policy's task, (T, E, its agents). A few runs of steps at a time, to bound the memory."""
        joint, num_envs, runs = self.policies[number], self.context.num_envs, []
        size = num_envs * max(1, int(shard_size(task.optimiser) / (task.chunk_size * num_envs)))
        for first in range(0, task.chunks, size):
            batches = map_tensors(itemgetter((slice(None), slice(first, first + size))), task.batches)
            outputs = joint([batch.policy_input() for batch in batches])
            scores = map(score, joint.groups, batches, outputs)
            runs += concatenate([log_ratio for log_ratio, _ in scores]).split(num_envs, 1)
        return torch.cat(runs)[: self.rollout.length]

    def _policy_batch(self, index: int, advantages: Tensor, length: int) -> PolicyBatch:
        record, columns = self.played.record, self.reader.columns[index]
        hidden_states = self.played.hidden_states[index]
        batch = PolicyBatch(
            obs=record.observed.sources[index],
            mask=record.observed.masks[index],
            hidden_state=hidden_states[:0],
            keep=kept_before(agent_ended(record)[..., columns]),
            actions=record.actions[index],
            log_probs=record.log_probs[index],
            advantages=advantages,
            loss_mask=record.observed.acting[..., columns],
            extra=self._extra.fields[index],
        )
        batch = map_tensors(partial(chunked, length=length), batch)
        is_recurrent = self.groups[index].settings.recurrent
        return batch._replace(
            hidden_state=chunked(hidden_states, 1) if is_recurrent else batch.actions[..., :0]
        )

    def _joint_loss(self, joint: JointPolicy, *batches: PolicyBatch) -> Loss:
        outputs, losses, logs = joint([batch.policy_input() for batch in batches]), [], dict[str, Tensor]()
        for group, batch, output in zip(joint.groups, batches, outputs, strict=True):
            loss, own = self.policy_loss(group, batch, output)
            losses.append(loss)
            logs |= {f"{group.name}/{name}": number for name, number in own.items()}
        return sum(losses[1:], losses[0]), logs

    def _policy_optimiser(self, joint: JointPolicy) -> Optimiser:
        network, settings = joint.network(), joint.groups[0].settings
        optimiser = self.make_optimiser(network, settings)
        log_stds: list[Tensor] = [part.log_std for part in network.modules() if isinstance(part, Gaussian)]
        optimiser.speed_up(log_stds, settings.std_lr_factor)
        return optimiser

    def _update(self) -> None:
        advantages, critic_tasks = self._compute_returns()
        record, columns = self.played.record, self.reader.columns
        acted = [record.observed.acting[..., own] for own in columns]
        if not self.updates:
            # The first rollout was played with no statistics, so its actions are scored again with them.
            self._track(acted)
            tasks = ((number, self.policy_task(number, advantages)) for number in range(len(self.policies)))
            log_ratios = concatenate([self.log_ratios(*numbered) for numbered in tasks])
            for log_probs, own in zip(record.log_probs, columns, strict=True):
                log_probs += log_ratios[..., own]
        self.fit(self._pulled(self.prepare_advantages(advantages, acted)), critic_tasks)
        if self.updates:
            self._track(acted)  # Only now, so that the update saw observations as the policies had.
        self.rollout.clear()
        self.updates += 1

    def _pulled(self, advantages: list[Tensor]) -> list[Tensor]:
        """With the magnets' pull added, if there are any."""
        if not self._magnets:
            return advantages
        pulls = [
            magnet.pull(partial(self.log_ratios, number, self.policy_task(number, advantages)))
            for number, magnet in enumerate(self._magnets)
        ]
        pull = self.now(self.settings.magnet_coef) * concatenate(pulls)
        return [
            own + pull[..., columns] for own, columns in zip(advantages, self.reader.columns, strict=True)
        ]

    def _compute_returns(self) -> tuple[list[Tensor], list[SGDTask]]:
        """Each group's advantages, and each critic's task."""
        objective, device = self.objective, self.context.device
        self.played = self.rollout.finish(device)
        credit, bounds = upload((self.assign_credit(self.rollout.records.fields), objective.bounds()), device)
        record = self.played.record
        present = self.reader.present(record.observed)
        values, advantages, tasks = torch.empty_like(credit.rewards), torch.empty_like(credit.rewards), []
        for critic in self.critics:
            plan = critic.plan
            critic.network.inputs.track(plan.read(record.observed.sources), plan.read(present))
            own_values, own_advantages, task = critic.compute_returns(self.played, credit, bounds)
            plan.place(values, own_values)
            plan.place(advantages, own_advantages)
            tasks.append(task)
        means = objective.real_means(masked_means(values, record.observed.alive))
        objective.warn_if_out_of_range(means)
        for group, columns in zip(self.groups, self.reader.columns, strict=True):
            self.log(group, value=means[columns].mean())
        return [advantages[..., columns] for columns in self.reader.columns], tasks

    def _track(self, acted: list[Tensor]) -> None:
        sources = self.played.record.observed.sources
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
