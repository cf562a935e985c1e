"""What off-policy learners have in common: exploring, replay, the update schedule and targets."""

import math
from abc import abstractmethod
from collections.abc import Sequence
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np
import torch
from torch import Tensor, nn

from marl_runtime.buffers.frames import FrameReader, Observed
from marl_runtime.buffers.replay import Move, Replay, Sample, bytes_per_step
from marl_runtime.buffers.returns import bootstraps, td_target
from marl_runtime.buffers.storage import map_tensors, require_memory
from marl_runtime.envs.contract import AgentID, Frame, Step
from marl_runtime.envs.trees import Tree
from marl_runtime.learners.actors import Actors
from marl_runtime.learners.base import Context, Group, Learner
from marl_runtime.learners.optimiser import Optimiser, Target
from marl_runtime.learners.settings import ReplaySettings
from marl_runtime.networks.moments import Moments
from marl_runtime.networks.policy import Policy
from marl_runtime.networks.recurrent import History

_AUTO_CAPACITY, _AUTO_BYTES = 200_000, 2**30
NOW, NEXT, EVERY = slice(None, -1), slice(1, None), slice(None)
"""Of a batch's T + 1 frames: those acted on, those reached, and all."""

ReplaySettingsT = TypeVar("ReplaySettingsT", bound=ReplaySettings)


class Batch(NamedTuple):
    """A sample as the losses read it. Flags and rewards are (T, B, N)."""

    observed: Observed
    actions: tuple[Tensor, ...]
    rewards: Tensor
    acted: Tensor
    counted: Tensor
    """Acted, and neither burn-in nor padding."""
    bootstrap: Tensor
    """The agent is there in the frame reached, and its value there counts."""
    keep: Tensor
    """(T + 1, B, N), as in `History`."""
    importance: Tensor | float = 1.0
    """(B, 1) under prioritised replay."""


class TargetMaker(nn.Module):
    """One-step targets for `width` values, with the running statistics that scale them."""

    def __init__(self, width: int, settings: ReplaySettings) -> None:
        super().__init__()
        self._settings = settings
        self.rewards, self.values = Moments(width), Moments(width)

    def real(self, outputs: Tensor) -> Tensor:
        """A network's outputs in the units of the rewards that it learns from."""
        return self.values.restore(outputs) if self._settings.normalize_values else outputs

    def forward(
        self, rewards: Tensor, next_values: Tensor, bootstrap: Tensor, counted: Tensor, centre: bool
    ) -> Tensor:
        if self._settings.normalize_rewards:
            self.rewards.update(rewards, counted)
            rewards = self.rewards.standardise(rewards) if centre else rewards / self.rewards.std
        targets = td_target(rewards, next_values, bootstrap, self._settings.gamma)
        if not self._settings.normalize_values:
            return targets
        self.values.update(targets, counted)
        return self.values.standardise(targets)


class OffPolicy(Learner, Generic[ReplaySettingsT]):
    def __init__(
        self, groups: Sequence[Group[ReplaySettingsT]], context: Context, reader: FrameReader
    ) -> None:
        super().__init__(context)
        self.groups, self.reader, self.settings = groups, reader, groups[0].settings
        self.actors = Actors(groups, reader, context)
        self.replay = self._make_replay()
        self.optimisers = [Optimiser(group.policy, group.settings) for group in groups]
        self.targets: list[Target] = []
        """Every target network; `follow_targets` moves them."""
        self.may_centre_rewards = True
        """Shifting rewards changes the task once an episode's length is up to the agents."""
        self.parts |= {"actors": self.actors, "replay": self.replay}
        self.parts |= {f"policy {index}": part for index, part in enumerate(self.optimisers)}
        self._tracks = any(group.settings.normalize_obs for group in groups)
        self._taken: tuple[Observed, tuple[Tensor, ...]]

    @abstractmethod
    def explore(self, group: Group[ReplaySettingsT], outputs: Tensor) -> Tensor:
        """The action to take, unless a random one replaces it."""

    @abstractmethod
    def update(self, batch: Batch) -> Tensor:
        """One gradient step. Returns the size of each step's value error, (T, B)."""

    def track(self, observed: Observed) -> None:
        """Add one frame to the observation statistics."""
        for group, obs, columns in zip(self.groups, observed.sources, self.reader.columns, strict=False):
            group.policy.inputs.track([obs], observed.acting[:, columns])

    def add_target(self, network: Any, optimiser: Optimiser) -> Any:
        target = Target(network, optimiser)
        self.parts[f"target {len(self.targets)}"] = target
        self.targets.append(target)
        return target.network

    def add_policy_targets(self) -> list[Policy]:
        pairs = zip(self.groups, self.optimisers, strict=True)
        return [self.add_target(group.policy, optimiser) for group, optimiser in pairs]

    def follow_targets(self, policy_updates: int) -> None:
        if policy_updates % self.settings.target_interval == 0:
            for target in self.targets:
                target.follow(self.settings.tau)

    def outputs(self, index: int, policy: Policy, batch: Batch, frames: slice) -> Tensor:
        """What `policy` outputs for group `index` on some of a batch's frames."""
        run = slice(frames.stop) if policy.settings.recurrent else frames
        obs, mask = map_tensors(
            lambda x: x[run], (batch.observed.sources[index], batch.observed.masks[index])
        )
        outputs, _ = policy(obs, mask, History(keep=batch.keep[run, :, self.reader.columns[index]]))
        return outputs if run == frames else outputs[frames.start :]

    def start(self, frame: Frame) -> None:
        self.actors.forget_all()
        self.replay.start(self.reader.read(frame))

    @torch.inference_mode()
    def act(self, frame: Frame) -> dict[AgentID, Tree]:
        observed, actions = self.reader.read(frame), []
        for group, outputs in zip(self.groups, self.actors.outputs(observed), strict=True):
            at_random = torch.rand(*outputs.shape[:2], 1).numpy() < self.epsilon(group.settings)
            count, head = np.count_nonzero(at_random), group.policy.head
            action = head.uniform(outputs) if count == at_random.size else self.explore(group, outputs)
            if 0 < count < at_random.size:
                action = torch.where(self.reader.tensor(at_random), head.uniform(outputs), action)
            actions.append(action)
        self._taken = observed, tuple(actions)
        return self.actors.for_env(actions)

    def epsilon(self, settings: ReplaySettings) -> float:
        if self.steps < settings.warmup_steps:
            return 1.0
        fallen = min(self.steps / max(settings.epsilon_steps, 1), 1)
        return settings.epsilon_start + fallen * (settings.epsilon_end - settings.epsilon_start)

    def observe(self, step: Step) -> None:
        reader, (observed, actions) = self.reader, self._taken
        if self._tracks:
            self.track(observed)
        move = Move(actions, reader.outcome(step))
        self.replay.add(move, reader.read(step.reached), step.ended, reader.read(step.current))
        self.actors.forget_ended(step)
        if self.may_centre_rewards and step.current is not step.reached:
            self.may_centre_rewards = not any(step.terminations[agent].any() for agent in reader.agents)
        due = -self._updates_due()
        super().observe(step)
        due += self._updates_due()
        for _ in range(0 if not due or self.replay.windows.is_empty else due):
            self._learn()

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"may_centre_rewards": self.may_centre_rewards}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        self.may_centre_rewards = state["may_centre_rewards"]

    def sample(self) -> tuple[Batch, Sample]:
        settings = self.settings
        sample = self.replay.sample(math.ceil(settings.batch_size / self.replay.windows.length))
        observed, (actions, outcome) = sample.observed, sample.moves
        acted = observed.acting[NOW]
        ends = bootstraps(outcome.terminated, outcome.truncated, settings.bootstrap_time_limits)
        keep = torch.cat([acted[:1], acted])  # An agent that was absent a step ago starts afresh.
        batch = Batch(
            observed, actions, outcome.rewards, acted, acted & sample.learn, observed.alive[NEXT] & ends, keep
        )
        if settings.prioritized:
            beta = settings.priority_beta + self.progress * (1 - settings.priority_beta)
            weights = (sample.drawn.priorities.min() / sample.drawn.priorities) ** beta
            batch = batch._replace(importance=self.reader.tensor(weights.astype(np.float32)[:, None]))
        return batch, sample

    def _updates_due(self) -> int:
        settings = self.settings
        return int(max(self.steps - settings.warmup_steps, 0) * settings.updates_per_step + 1e-6)

    def _learn(self) -> None:
        batch, sample = self.sample()
        self.updates += 1
        with torch.enable_grad():
            errors = self.update(batch)
        if self.settings.prioritized:
            settings, sizes = self.settings, errors.cpu().double().numpy()
            mean, share = sizes.sum(0) / sample.drawn.learn.sum(0), settings.priority_max_weight
            mixed = share * sizes.max(0) + (1 - share) * mean + settings.priority_eps
            self.replay.windows.prioritise(sample.drawn.firsts, mixed**settings.priority_alpha)

    def _make_replay(self) -> Replay:
        settings, limit = self.settings, self.context.spec.max_steps or math.inf
        observed, outcome = self.reader.blank()
        move, capacity = Move(self.actors.blank_actions(), outcome), settings.buffer_size
        if capacity == "auto":
            capacity = min(_AUTO_CAPACITY, _AUTO_BYTES // bytes_per_step(observed, move))
        self._require_room_for_batch(bytes_per_step(observed, move))
        recurrent = any(group.settings.recurrent for group in self.groups)
        length = int(min(settings.sequence_length, limit)) if recurrent else 1
        burn_in = settings.burn_in if recurrent else 0
        return Replay(observed, move, capacity, self.context.num_envs, length, burn_in)

    def _require_room_for_batch(self, step_bytes: int) -> None:
        """At the least, an update holds its steps, what they reached, and the hidden units of both."""
        units = sum(len(group.agents) * sum(group.settings.hidden) for group in self.groups)
        steps = self.settings.batch_size
        size = 2 * steps * (step_bytes + units * torch.float32.itemsize)
        require_memory(size, self.context.device, f"A batch of {steps:,} steps", "Lower batch_size.")
