"""The update that DDPG and SAC share: fit Q to n-step targets, then climb Q with each agent's action."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import NamedTuple, TypeVar

import torch
from torch import Tensor

from marl_runtime.buffers.frames import Observed
from marl_runtime.buffers.storage import map_tensors
from marl_runtime.learners.base import Context
from marl_runtime.learners.critic_plans import plan_critics, reader_for
from marl_runtime.learners.group import Group
from marl_runtime.learners.losses import mean_weights, value_error
from marl_runtime.learners.off_policy.base import OffPolicy
from marl_runtime.learners.off_policy.batches import Batch, ValueScale
from marl_runtime.learners.off_policy.q_critic import QCritic, Trace
from marl_runtime.learners.optimiser import Optimiser, joint_gradient
from marl_runtime.learners.settings import ActorCriticSettings
from marl_runtime.networks.layers import concatenate

ActorCriticSettingsT = TypeVar("ActorCriticSettingsT", bound=ActorCriticSettings)


class ActionSample(NamedTuple):
    """What one group's policy would do in T frames."""

    outputs: Tensor
    actions: Tensor
    """Encoded, (T, B, A, width)."""
    bonus: Tensor | None = None
    """(T, B, A): added to the value of these actions."""


class _Critic(NamedTuple):
    network: QCritic
    target: QCritic
    optimiser: Optimiser
    scale: ValueScale


class ActorCritic(OffPolicy[ActorCriticSettingsT]):
    CLIMBS_SMALLER_TWIN = False

    def __init__(self, groups: Sequence[Group[ActorCriticSettingsT]], context: Context) -> None:
        inputs, shared = [group.settings.critic_input for group in groups], groups[0].settings
        reader = reader_for(groups, inputs, context, shared.critic_actions == "all")
        super().__init__(groups, context, reader, [name != "own" for name in inputs], shared.n_step)
        self.critics = []
        for index, plan in enumerate(plan_critics(groups, self.reader, context.spec)):
            settings = groups[plan.members[0]].settings
            network = QCritic(plan, groups, settings.twin).to(context.device)
            optimiser = Optimiser(network, settings, plan.lr)
            scale = ValueScale(plan.outputs, settings.normalize_values).to(context.device)
            self.critics.append(_Critic(network, self.add_target(network, optimiser), optimiser, scale))
            self.parts |= {f"critic {index}": optimiser, f"scales {index}": scale}

    @abstractmethod
    def sample_actions(
        self, index: int, batch: Batch, trains_policy: bool
    ) -> tuple[ActionSample | None, ActionSample]:
        """For one group: in the frames acted on, with gradients, if `trains_policy`; and in those reached."""

    def track(self, observed: Observed) -> None:
        super().track(observed)
        present = self.reader.present(observed)
        for critic in self.critics:
            critic.network.track(observed.sources, present)

    def update(self, batch: Batch) -> Tensor:
        policy_updates, wait = divmod(self.updates, self.settings.policy_delay)
        now, following = zip(
            *(self.sample_actions(i, batch, not wait) for i in range(len(self.groups))), strict=True
        )
        encoded = [
            group.policy.head.encode(action) for group, action in zip(self.groups, batch.actions, strict=True)
        ]
        taken = self._of_present(encoded, batch.acted)

        fitted = [self._critic_gradient(critic, batch, taken, following) for critic in self.critics]
        gradients, own_values, errors, traces = zip(*fitted, strict=True)
        values = torch.empty_like(batch.acted, dtype=torch.float32)
        for critic, own in zip(self.critics, own_values, strict=True):
            critic.network.plan.place(values, critic.scale.real(own))
        self.log_values(values, batch, self._bonus_range(following))
        if not wait:
            self._improve_policies(batch, taken, now, traces)
        for critic, gradient in zip(self.critics, gradients, strict=True):
            self._log_critic(critic, critic_grad_norm=critic.optimiser.step(gradient, self.progress))
        if not wait:
            self.soft_update_targets(policy_updates)
        return concatenate(list(errors)).sum(-1) / batch.backup.fitted.expand_as(values).sum(-1).clamp(min=1)

    @torch.no_grad()
    def critic_targets(
        self, critic: _Critic, batch: Batch, taken: list[Tensor], following: Sequence[ActionSample]
    ) -> Tensor:
        """(T, B, agents): each agent's rewards, plus the discounted value of what the policies do next."""
        plan = critic.network.plan
        next_actions = self._of_present([sample.actions for sample in following], batch.present)
        next_values = critic.scale.real(critic.target.next_values(batch, taken, next_actions))
        bonuses = [bonus for member in plan.members if (bonus := following[member].bonus) is not None]
        if bonuses:
            next_values = next_values + concatenate(bonuses) * plan.select(batch.present)
        agents = len(self.reader.agents)  # Under a common reward there may be one column for them all.
        backup = map_tensors(lambda x: plan.select(x.expand(*x.shape[:-1], agents)), batch.backup)
        return critic.scale(backup.targets(next_values, self._bonus_range(following)), backup.fitted)

    def _critic_gradient(
        self, critic: _Critic, batch: Batch, taken: list[Tensor], following: Sequence[ActionSample]
    ) -> tuple[Tensor, Tensor, Tensor, list[Trace]]:
        """The gradient, the first twin's outputs, the sizes of their errors, and the traces."""
        fitted = critic.network.plan.select(batch.backup.fitted.expand_as(batch.acted))
        targets = self.critic_targets(critic, batch, taken, following).unsqueeze(-1)
        values, traces = critic.network.values(batch, taken)
        errors = value_error(values, targets, self.settings.huber_delta).sum(-1)
        loss = (errors * (mean_weights(fitted) * batch.importance)).sum()
        first = values.detach()[..., 0]
        self._log_critic(critic, critic_loss=loss.detach())
        return critic.optimiser.gradient(loss), first, (first - targets[..., 0]).abs() * fitted, traces

    def _improve_policies(
        self, batch: Batch, taken: list[Tensor], now: Sequence[ActionSample], traces: Sequence[list[Trace]]
    ) -> None:
        others, own = taken, []
        if self.settings.other_actions == "policy":
            others = self._of_present([sample.actions.detach() for sample in now], batch.acted)
        for group, (outputs, actions, _) in zip(self.groups, now, strict=True):
            blur = group.settings.action_blur
            own.append(group.policy.head.blurred(outputs, actions, blur) if blur else actions)
        losses = []
        for critic, trace in zip(self.critics, traces, strict=True):
            twins = critic.network.own_values(trace if self.CLIMBS_SMALLER_TWIN else trace[:1], others, own)
            values = critic.scale.real(twins.amin(-1) if self.CLIMBS_SMALLER_TWIN else twins[..., 0])
            members = critic.network.plan.members
            sizes = [len(self.groups[member].agents) for member in members]
            for member, value in zip(members, values.split(sizes, -1), strict=True):
                bonus, loss_mask = now[member].bonus, batch.loss_mask[..., self.reader.columns[member]]
                losses.append(-((value if bonus is None else value + bonus) * mean_weights(loss_mask)).sum())
                self.log(self.groups[member], policy_loss=losses[-1].detach())
        gradients = joint_gradient(self.optimisers, torch.stack(losses).sum())
        for group, optimiser, gradient in zip(self.groups, self.optimisers, gradients, strict=True):
            self.log(group, policy_grad_norm=optimiser.step(gradient, self.progress))

    def _bonus_range(self, following: Sequence[ActionSample]) -> Tensor | float:
        """How much the bonuses of all later steps may add to a value."""
        bonuses = [sample.bonus for sample in following if sample.bonus is not None]
        return concatenate(bonuses).abs().max() / max(1 - self.settings.gamma, 1e-6) if bonuses else 0.0

    def _of_present(self, actions: list[Tensor], present: Tensor) -> list[Tensor]:
        return [
            action * present[..., own, None] for action, own in zip(actions, self.reader.columns, strict=True)
        ]

    def _log_critic(self, critic: _Critic, **numbers: Tensor) -> None:
        for member in critic.network.plan.members:
            self.log(self.groups[member], **numbers)
