"""The update that DDPG and SAC share: fit Q to n-step targets, then climb Q with each agent's action."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Any, NamedTuple, TypeVar

import torch
from torch import Tensor

from marl_runtime.buffers.frames import Observed
from marl_runtime.buffers.storage import map_tensors
from marl_runtime.envs.contract import EnvSpec
from marl_runtime.learners.base import Context
from marl_runtime.learners.critic_plans import critic_input, plan_critics, reader_for
from marl_runtime.learners.group import Group
from marl_runtime.learners.joint_policy import PolicyOutput
from marl_runtime.learners.losses import Loss, value_error
from marl_runtime.learners.off_policy.base import OffPolicy, require_simultaneous
from marl_runtime.learners.off_policy.batches import Batch, ValueScale
from marl_runtime.learners.off_policy.q_critic import QCritic, Trace
from marl_runtime.learners.optimiser import Optimiser, joint_gradient
from marl_runtime.learners.settings import ActorCriticSettings
from marl_runtime.networks.layers import concatenate

ActorCriticSettingsT = TypeVar("ActorCriticSettingsT", bound=ActorCriticSettings)


class ActionSample(NamedTuple):
    """What one group's policy would do in T frames. Tensors are (T, B, A, ...)."""

    outputs: Tensor
    features: Tensor
    """What the policy's last layer read."""
    actions: Tensor
    """Encoded, as the critic reads them."""
    entropy: Tensor | None = None


class _Critic(NamedTuple):
    network: QCritic
    target: QCritic
    optimiser: Optimiser
    scale: ValueScale


class ActorCritic(OffPolicy[ActorCriticSettingsT]):
    CLIMBS_SMALLER_TWIN = False

    def __init__(self, groups: Sequence[Group[ActorCriticSettingsT]], context: Context) -> None:
        inputs, shared = [critic_input(group.settings, context.spec) for group in groups], groups[0].settings
        reader = reader_for(groups, inputs, context, shared.critic_actions == "all")
        super().__init__(groups, context, reader, [name != "own" for name in inputs], shared.n_step)
        self.critics = []
        for index, plan in enumerate(plan_critics(groups, self.reader, context.spec)):
            settings = groups[plan.groups[0]].settings
            network = QCritic(plan, groups, settings.twin)
            optimiser = self.make_optimiser(network, settings, plan.lr)
            scale = ValueScale(plan.outputs, settings.normalize_values).to(context.device)
            self.critics.append(_Critic(network, self.add_target(network, optimiser), optimiser, scale))
            self.parts |= {f"critic {index}": optimiser, f"scales {index}": scale}

    @classmethod
    def check(cls, settings: Any, spec: EnvSpec) -> None:
        if settings.critic_input != "own":
            require_simultaneous(settings, spec)
        super().check(settings, spec)

    @abstractmethod
    def draw(self, index: int, output: PolicyOutput) -> ActionSample:
        """Actions of one group that gradients pass through."""

    @abstractmethod
    def sample_actions(
        self, batch: Batch, trains_policy: bool
    ) -> tuple[list[ActionSample], list[ActionSample]]:
        """By group: in the frames acted on, with gradients, if `trains_policy`; and in those reached."""

    def next_bonuses(self, batch: Batch, following: Sequence[ActionSample]) -> Tensor | None:
        """(T, B, N): what is added to the value of each frame reached."""
        return None

    def policy_loss(self, group: Group, batch: Batch, sample: ActionSample, values: Tensor) -> Loss:
        """`values`, (T, B, A), are the critic's of each agent's sampled action."""
        loss = -batch.mean(values, self.loss_mask(group, batch))
        return loss, {"policy_loss": loss}

    def critic_loss(self, batch: Batch, values: Tensor, targets: Tensor, loss_mask: Tensor) -> Loss:
        """`values` have a last axis of twins; `targets` and `loss_mask` are (T, B, the critic's agents)."""
        errors = value_error(values, targets.unsqueeze(-1), self.settings.huber_delta).sum(-1)
        loss = batch.mean(errors * batch.importance, loss_mask)
        return loss, {"critic_loss": loss}

    def track(self, observed: Observed) -> None:
        super().track(observed)
        present = self.reader.present(observed)
        for critic in self.critics:
            critic.network.track(observed.sources, present)

    def update(self, batch: Batch) -> Tensor:
        trains_policy = self.is_due(self.settings.policy_delay)
        now, following = self.sample_actions(batch, trains_policy)
        taken = self._taken_actions(batch)
        targets, slack = self.critic_targets(batch, taken, following)

        fitted = [
            self._critic_gradient(*pair, batch, taken) for pair in zip(self.critics, targets, strict=True)
        ]
        gradients, own_values, errors, traces = zip(*fitted, strict=True)
        values = torch.empty_like(batch.acted, dtype=torch.float32)
        for critic, own in zip(self.critics, own_values, strict=True):
            critic.network.plan.place(values, critic.scale.real(own))
        self.log_values(values, batch, slack)
        if trains_policy:
            sampled = self.of_present([sample.actions.detach() for sample in now], batch.acted)
            others = sampled if self.settings.other_actions == "policy" else taken
            self.improve_policies(batch, others, now, traces)
        for critic, gradient in zip(self.critics, gradients, strict=True):
            self._log_critic(critic, critic_grad_norm=critic.optimiser.step(gradient))
        if trains_policy:
            self.soft_update_targets(self.settings.policy_delay)
        return concatenate(list(errors)).sum(-1) / batch.backup.fitted.expand_as(values).sum(-1).clamp(min=1)

    @torch.no_grad()
    def critic_targets(
        self, batch: Batch, taken: list[Tensor], following: Sequence[ActionSample]
    ) -> tuple[list[Tensor], Tensor | float]:
        """Each critic's targets, (T, B, agents): rewards, plus the discounted value of what the policies do
        next. Then how much the bonuses of all later steps may add to a value.
        """
        next_actions = self.of_present([sample.actions for sample in following], batch.present)
        bonuses, agents, targets = self.next_bonuses(batch, following), len(self.reader.agents), []
        slack = 0.0 if bonuses is None else bonuses.abs().max() / max(1 - self.settings.gamma, 1e-6)
        # Under a common reward there may be one column for all agents.
        backup = map_tensors(lambda x: x.expand(*x.shape[:-1], agents), batch.backup)
        for critic in self.critics:
            select = critic.network.plan.select
            next_values = critic.scale.real(critic.target.next_values(batch, taken, next_actions))
            own = map_tensors(select, backup)
            next_values = next_values if bonuses is None else next_values + select(bonuses)
            targets.append(critic.scale(own.targets(next_values, slack), own.fitted))
        return targets, slack

    def improve_policies(
        self, batch: Batch, others: list[Tensor], now: Sequence[ActionSample], traces: Sequence[list[Trace]]
    ) -> None:
        self.climb(batch, others, dict(enumerate(now)), traces)

    def climb(
        self,
        batch: Batch,
        others: list[Tensor],
        samples: dict[int, ActionSample],
        traces: Sequence[list[Trace]],
    ) -> None:
        """One step for the groups in `samples`, all or one, while the other agents act as in `others`."""
        losses = []
        for critic, trace in zip(self.critics, traces, strict=True):
            if own := {i: self._blurred(i, samples[i]) for i in critic.network.plan.groups if i in samples}:
                twins = critic.network.own_values(
                    trace if self.CLIMBS_SMALLER_TWIN else trace[:1], others, own
                )
                values = twins.amin(-1) if self.CLIMBS_SMALLER_TWIN else twins[..., 0]
                values = critic.scale.real(values, critic.network.plan.outputs_of([*own]))
                sizes = [len(self.groups[index].agents) for index in own]
                for index, value in zip(own, values.split(sizes, -1), strict=True):
                    loss, logs = self.policy_loss(self.groups[index], batch, samples[index], value)
                    self.log(self.groups[index], **logs)
                    losses.append(loss)
        optimisers = [self.optimisers[index] for index in samples] + self.optimisers[len(self.groups) :]
        gradients = joint_gradient(optimisers, torch.stack(losses).sum())
        norms = [optimiser.step(gradient) for optimiser, gradient in zip(optimisers, gradients, strict=True)]
        for index, norm in zip(samples, norms, strict=False):
            self.log(self.groups[index], policy_grad_norm=norm)

    def of_present(self, actions: list[Tensor], present: Tensor) -> list[Tensor]:
        return [
            action * present[..., own, None] for action, own in zip(actions, self.reader.columns, strict=True)
        ]

    def batch_values(self, batch: Batch) -> Tensor:
        values, taken = torch.empty_like(batch.acted, dtype=torch.float32), self._taken_actions(batch)
        for critic in self.critics:
            first_twin = critic.network.values(batch, taken)[0][..., 0]
            critic.network.plan.place(values, critic.scale.real(first_twin))
        return values

    def _taken_actions(self, batch: Batch) -> list[Tensor]:
        pairs = zip(self.groups, batch.actions, strict=True)
        return self.of_present([group.policy.head.encode(action) for group, action in pairs], batch.acted)

    def _blurred(self, index: int, sample: ActionSample) -> Tensor:
        head, blur = self.groups[index].policy.head, self.groups[index].settings.action_blur
        return head.blurred(sample.outputs, sample.actions, blur) if blur else sample.actions

    def _critic_gradient(
        self, critic: _Critic, targets: Tensor, batch: Batch, taken: list[Tensor]
    ) -> tuple[Tensor, Tensor, Tensor, list[Trace]]:
        """The gradient, the first twin's outputs, the sizes of their errors, and the traces."""
        fitted = critic.network.plan.select(batch.backup.fitted.expand_as(batch.acted))
        values, traces = critic.network.values(batch, taken)
        loss, logs = self.critic_loss(batch, values, targets, fitted)
        first = values.detach()[..., 0]
        self._log_critic(critic, **logs)
        return critic.optimiser.gradient(loss), first, (first - targets).abs() * fitted, traces

    def _log_critic(self, critic: _Critic, **numbers: Tensor) -> None:
        for index in critic.network.plan.groups:
            self.log(self.groups[index], **numbers)
