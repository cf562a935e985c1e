"""What off-policy learners have in common: exploring, replay, the update schedule and targets."""

import math
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import replace
from operator import itemgetter
from typing import Any, ClassVar, Generic, Literal, TypeVar, cast

import numpy as np
import torch
from torch import Tensor

from marl_runtime.buffers.columns import by_column
from marl_runtime.buffers.extra_fields import ExtraFields
from marl_runtime.buffers.frames import FrameReader, Observed, Sources, stacked
from marl_runtime.buffers.replay import Actions, Layout, Replay, Sample
from marl_runtime.buffers.storage import map_tensors, require_memory
from marl_runtime.buffers.transfer import upload
from marl_runtime.buffers.transitions import Events
from marl_runtime.capture import Captured, afterwards, assumed, varying
from marl_runtime.envs.contract import AgentID, EnvSpec, Frame, Step
from marl_runtime.envs.trees import Tree
from marl_runtime.errors import UsageError
from marl_runtime.learners.actors import Actors
from marl_runtime.learners.base import Context, Learner
from marl_runtime.learners.group import Group
from marl_runtime.learners.joint_policy import JointPolicy, PolicyInput, PolicyOutput, joint_policies
from marl_runtime.learners.losses import masked_means
from marl_runtime.learners.objective import Objective
from marl_runtime.learners.off_policy.batches import Backup, Batch, make_batch
from marl_runtime.learners.optimiser import Optimiser, Target
from marl_runtime.learners.settings import ReplaySettings

_AUTO_CAPACITY, _AUTO_BYTES = 200_000, 2**30
_UNIT_BYTES, _RECURRENT_UNIT_BYTES = 16, 64
_UPDATES_PER_RANGE_CHECK = 100
_TRACKED_AT_ONCE = 16  # Once there are statistics, adding each frame by itself is not worth its cost.

ReplaySettingsT = TypeVar("ReplaySettingsT", bound=ReplaySettings)


def require_simultaneous(settings: ReplaySettings, spec: EnvSpec) -> None:
    """A value of the joint action has no meaning where agents take turns."""
    if spec.turn_based:
        raise UsageError(
            f"{settings.algo} needs simultaneous actions, but {spec.name} is turn-based. "
            "Use mappo, ippo, happo, iql, iddpg or isac, with or without an r in front."
        )


class OffPolicy(Learner, Generic[ReplaySettingsT]):
    Settings: ClassVar[type[ReplaySettings]] = ReplaySettings

    def __init__(
        self,
        groups: Sequence[Group[ReplaySettingsT]],
        context: Context,
        reader: FrameReader,
        central: Sequence[bool],
        n_step: int = 1,
        td_lambda: float = 0.0,
    ) -> None:
        """`central` is as for `Objective`."""
        super().__init__(groups, context)
        self.reader, self.settings = reader, groups[0].settings
        self.actors = Actors(groups, reader, context)
        self._n_step, self._td_lambda, self._is_central = (
            n_step,
            td_lambda,
            any(central) or bool(groups[0].team_model),
        )
        self._is_recurrent = any(group.settings.recurrent for group in groups)
        as_one = self.MIXES or (self.settings.common_reward and all(central))
        self.objective = Objective(groups, reader, context, central, as_one)
        self.replay = self._make_replay(self.settings.buffer_size)
        self.policies = self.actors.joint_policies
        self.optimisers = [self.make_optimiser(group.policy, group.settings) for group in groups]
        """One for each policy, and then one for the team model if there is one."""
        if team_model := groups[0].team_model:
            self.optimisers.append(self.make_optimiser(team_model, self.settings))
        self.targets: list[Target] = []
        """Every target network; `soft_update_targets` moves them."""
        self.parts |= {"actors": self.actors, "replay": self.replay, "objective": self.objective}
        self.parts |= {f"policy {index}": part for index, part in enumerate(self.optimisers)}
        self._extra = self._make_extra_fields()
        self._tracks = any(group.settings.normalize_obs for group in groups)
        self._taken: tuple[Frame, Observed, tuple[Tensor, ...]]
        self._others_actions: Sources = ()
        # Workers may step such envs, so updates wait for that time. They do without workers too, to agree.
        self._overlaps, self._owed = not context.spec.compiled and context.num_envs > 1, 0
        self._update = Captured(lambda batch: self.update(batch), context.threads)

    @abstractmethod
    def explore(self, group: Group[ReplaySettingsT], outputs: Tensor) -> Tensor:
        """The action to take, unless a random one replaces it."""

    @abstractmethod
    def update(self, batch: Batch) -> Tensor:
        """One gradient step. Returns the size of each step's value error, (T, B)."""

    def track(self, observed: Observed) -> None:
        """Add some frames to the observation statistics."""
        for group, obs, columns in zip(self.groups, observed.sources, self.reader.columns, strict=False):
            group.policy.inputs.track([obs], [observed.acting[..., columns]])

    def add_target(self, network: Any, optimiser: Optimiser) -> Any:
        target = Target(network, optimiser)
        self.parts[f"target {len(self.targets)}"] = target
        self.targets.append(target)
        return target.network

    def add_policy_targets(self) -> list[JointPolicy]:
        copies = [self.add_target(optimiser.network, optimiser) for optimiser in self.optimisers]
        team_model = copies[-1] if self.groups[0].team_model else None
        pairs = zip(self.groups, copies, strict=False)
        groups = [replace(group, network=copy, team_model=team_model) for group, copy in pairs]
        return joint_policies(groups, self.context.spec.agents)

    @assumed
    def is_due(self, interval: int) -> bool:
        """Whether this update is one of every `interval`."""
        return self.updates % interval == 0

    def soft_update_targets(self, policy_delay: int = 1) -> None:
        if self.is_due(policy_delay * self.settings.target_interval):
            for target in self.targets:
                target.soft_update(self.now(self.settings.tau))

    def outputs(self, policies: Sequence[JointPolicy], batch: Batch, frames: slice) -> list[PolicyOutput]:
        """What each group of `policies`, the trained ones or their targets, gives on some of the frames."""
        found: list[PolicyOutput] = []
        for joint in policies:
            run = slice(frames.stop) if joint.recurrent else frames
            outputs = joint([self._policy_input(index, batch, run) for index in joint.indices])
            found += (
                outputs if run == frames else map_tensors(itemgetter(slice(frames.start, None)), (*outputs,))
            )
        return found

    def _policy_input(self, index: int, batch: Batch, run: slice) -> PolicyInput:
        observed, columns = batch.observed, self.reader.columns[index]
        obs, mask = map_tensors(itemgetter(run), (observed.sources[index], observed.masks[index]))
        return PolicyInput(obs, mask, batch.history(run, columns), observed.alive[run, :, columns])

    def loss_mask(self, group: Group, batch: Batch) -> Tensor:
        """Bool (T, B, A): the group's part of `batch.loss_mask`."""
        return batch.loss_mask[..., self.reader.columns[self.index_of(group)]]

    def index_of(self, group: Group) -> int:
        return next(index for index, other in enumerate(self.groups) if other is group)

    def values(self, frames: Sequence[Frame], actions: Sequence[Mapping[AgentID, Tree]]) -> Tensor:
        # A batch has one frame more than it has steps. Nothing here reads that one, or any targets.
        frames, actions = [*frames, frames[-1]], [*actions, actions[-1]]
        observed = self.reader.read_episode(frames)
        others = stacked(list(map(self.reader.others_actions, frames, actions)))
        observed = observed._replace(sources=observed.sources + others)
        self.actors.forget_all()
        own = stacked([self.actors.act(self.reader.read(x), self._greedy).actions for x in frames[:-1]])
        acted, keep = observed.acting[:-1], torch.ones_like(observed.acting)
        batch = Batch(observed, own, cast(Backup, None), acted, acted, acted, keep, observed.acting)
        return self.objective.real(self.batch_values(upload(batch, self.context.device))).expand_as(acted)[
            :, 0
        ]

    def batch_values(self, batch: Batch) -> Tensor:
        """Of the batch's actions, (T, B, N or 1), in the units of scaled rewards."""
        raise UsageError(f"{type(self).__name__} defines no batch_values(), so its values cannot be read.")

    def _greedy(self, index: int, outputs: Tensor) -> Tensor:
        return self.groups[index].policy.head.greedy(outputs)

    def log_values(self, values: Tensor, batch: Batch, slack: Tensor | float = 0.0) -> None:
        """Of the buffer's actions, (T, B, C), in scaled units."""
        self._log_means(masked_means(values, batch.backup.fitted), slack)

    @afterwards
    def _log_means(self, scaled: Tensor, slack: Tensor | float) -> None:
        means = self.objective.real_means(scaled)
        if self.updates % _UPDATES_PER_RANGE_CHECK == 0:
            self.objective.warn_if_out_of_range(means, slack)
        for group, columns in zip(self.groups, self.reader.columns, strict=True):
            self.log(group, value=means[0] if len(means) == 1 else means[columns].mean())

    def start(self, frame: Frame) -> None:
        self.objective.scaler.forget()
        self.actors.forget_all()
        self.replay.start(self.reader.read(frame))

    @torch.inference_mode()
    def act(self, frame: Frame) -> dict[AgentID, Tree]:
        observed = self.reader.read(frame)
        acted = self.actors.act(observed, self._choose)
        self._taken = frame, observed, acted.actions
        return acted.for_env

    def _choose(self, index: int, outputs: Tensor) -> Tensor:
        group = self.groups[index]
        can_be_random, can_explore = self._ways_to_act(index)
        if not (can_be_random and can_explore):
            return self.explore(group, outputs) if can_explore else group.policy.head.uniform(outputs)
        at_random = torch.rand_like(outputs[..., :1]) < self._chance_of_random(index)
        return torch.where(at_random, group.policy.head.uniform(outputs), self.explore(group, outputs))

    @assumed
    def _ways_to_act(self, index: int) -> tuple[bool, bool]:
        epsilon = self.epsilon(self.groups[index].settings)
        return epsilon > 0, epsilon < 1

    @varying
    def _chance_of_random(self, index: int) -> float:
        return self.epsilon(self.groups[index].settings)

    def epsilon(self, settings: ReplaySettings) -> float:
        if self.steps < self._warmup_steps():
            return 1.0
        fallen = min(self.steps / max(settings.epsilon_steps, 1), 1)
        return settings.epsilon_start + fallen * (settings.epsilon_end - settings.epsilon_start)

    def see_actions(self, actions: Mapping[AgentID, Tree]) -> None:
        self._others_actions = self.reader.others_actions(self._taken[0], actions)

    def observe(self, step: Step) -> None:
        reader, device, (frame, observed, actions) = self.reader, self.context.device, self._taken
        if self._tracks and not self.updates:
            self.track(upload(observed._replace(sources=observed.sources + self._others_actions), device))
        elif self._tracks and self.steps // self.context.num_envs % _TRACKED_AT_ONCE == 0:
            self.track(upload(self.replay.latest(_TRACKED_AT_ONCE), device))
        reached, present = reader.read(step.reached), by_column(step.reached.alive, reader.agents)
        if step.current is not step.reached:
            present &= ~by_column(step.terminations, reader.agents)
            reached = reached._replace(alive=torch.from_numpy(present))
        events = self._events(frame, step, present)
        lived = events.acted | self.settings.common_reward
        self.objective.scaler.age(lived[None], events.terminated[None], events.truncated[None])
        extra = [self.extra_fields(group, step) for group in self.groups]
        self._extra.write(self.replay.windows.current_slots, len(step.ended), extra)
        taken = Actions(actions, self._others_actions)
        self.replay.add(taken, events, reached, step.ended, reader.read(step.current))
        self.actors.forget_ended(step)
        due = -self._updates_due()
        super().observe(step)
        due += self._updates_due()
        self._owed += 0 if not due or self.replay.windows.is_empty else due
        if not self._overlaps:
            self.catch_up()

    def catch_up(self) -> None:
        """Make the updates that are due. The runner calls it before `observe`, while the envs step."""
        while self._owed:
            self._owed -= 1
            self._learn()

    def _events(self, frame: Frame, step: Step, present: np.ndarray) -> Events:
        """What the step did to each of the objective's columns."""
        rewards, team_truncated = self.objective.observe(frame, step)
        acted, acts_next, terminated, truncated = (
            by_column(flags, self.reader.agents)
            for flags in (frame.acting, step.reached.acting, step.terminations, step.truncations)
        )
        if self.MIXES:
            rewards = rewards.sum(-1, np.float64, keepdims=True) / rewards.shape[-1]
            acted, acts_next, present = np.any([acted, acts_next, present], axis=-1, keepdims=True)
            terminated, truncated = acted & ~present, present & ~acts_next
        elif self.objective.as_one:
            # A central critic goes on valuing the team's reward for an agent that is gone.
            rewards = rewards[:, :1]
            acted = acts_next = present = np.ones_like(team_truncated)
        if self.settings.common_reward:
            truncated = np.broadcast_to(team_truncated, acted.shape)
            terminated = step.ended[:, None] & ~truncated
        return Events(acted, rewards, terminated, truncated, present, acts_next)

    def close(self) -> None:
        self._update.close()

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"capacity": self.replay.capacity, "owed": self._owed}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """An automatic capacity follows from how steps are stored, so the ring keeps the one that it had."""
        if self.settings.buffer_size == "auto" and state["capacity"] != self.replay.capacity:
            self.parts["replay"] = self.replay = self._make_replay(state["capacity"])
            self._extra = self._make_extra_fields()
        self._owed = state.get("owed", 0)
        super().load_state_dict(state)

    def sample(self) -> tuple[Batch, Sample]:
        settings = self.settings
        count = math.ceil(settings.batch_size / self.replay.windows.usual_length)
        sample = self.replay.sample(count, self._n_step, self._is_central, self._is_recurrent)
        batch = make_batch(sample, self.objective, self._td_lambda, self.context.spec.turn_based)
        if settings.prioritized:
            beta = settings.priority_beta + self.progress * (1 - settings.priority_beta)
            weights = (sample.drawn.priorities.min() / sample.drawn.priorities) ** beta
            batch = batch._replace(importance=torch.from_numpy(weights.astype(np.float32)[:, None]))
        batch, slots = upload((batch, sample.slots), self.context.device)
        return batch._replace(extra=map_tensors(itemgetter(slots), self._extra.fields)), sample

    def _updates_due(self) -> int:
        return int(max(self.steps - self._warmup_steps(), 0) * self.settings.updates_per_step + 1e-6)

    def _warmup_steps(self) -> int:
        written = self.settings.warmup_steps
        return min(max(self.context.total_steps // 50, 1000), 20_000) if written == "auto" else written

    def _learn(self) -> None:
        batch, sample = self.sample()
        self.updates += 1
        with torch.enable_grad():
            errors = self._update(batch)
        if self.settings.prioritized:
            settings, sizes = self.settings, errors.cpu().double().numpy()
            mean, share = sizes.sum(0) / sample.drawn.learn.sum(0), settings.priority_max_weight
            mixed = share * sizes.max(0) + (1 - share) * mean + settings.priority_eps
            self.replay.windows.prioritise(sample.drawn.firsts, mixed**settings.priority_alpha)

    def _make_replay(self, capacity: int | Literal["auto"]) -> Replay:
        settings, limit = self.settings, self.context.spec.max_steps or math.inf
        reader = self.reader
        actions = Actions(self.actors.blank_actions(), reader.blank_sources(reader.action_sources))
        layout = Layout(reader.blank()[0], actions, reader.columns, self.objective.columns)
        if capacity == "auto":
            capacity = min(_AUTO_CAPACITY, _AUTO_BYTES // layout.bytes_per_step)
        self._require_room_for_batch(layout.bytes_per_step)
        length = int(min(settings.sequence_length, limit)) if self._is_recurrent or self._td_lambda else 1
        shape = self.context.num_envs, length, settings.burn_in if self._is_recurrent else 0
        return Replay(layout, capacity, *shape, settings.gamma, settings.common_reward)

    def _make_extra_fields(self) -> ExtraFields:
        sizes = [len(group.agents) for group in self.groups]
        self.parts["extra fields"] = extra = ExtraFields((self.replay.capacity,), sizes, self.context.device)
        return extra

    def _require_room_for_batch(self, step_bytes: int) -> None:
        """An update holds its steps, what they reached, and each hidden unit in several passes."""
        units = sum(len(group.agents) * sum(group.settings.hidden) for group in self.groups)
        steps = self.settings.batch_size
        size = steps * (
            2 * step_bytes + units * (_RECURRENT_UNIT_BYTES if self._is_recurrent else _UNIT_BYTES)
        )
        require_memory(size, self.context.device, f"A batch of {steps:,} steps", "Lower batch_size.")
