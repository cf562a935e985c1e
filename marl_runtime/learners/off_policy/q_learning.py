"""IQL, VDN (Sunehag et al. 2018) and QMIX (Rashid et al. 2018): Q-learning through a mixer."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from marl_runtime.buffers.frames import Observed
from marl_runtime.capture import varying
from marl_runtime.envs.contract import EnvSpec, Step
from marl_runtime.learners.base import Context
from marl_runtime.learners.critic_plans import central_input, central_sources, reader_for
from marl_runtime.learners.group import Group
from marl_runtime.learners.joint_policy import PolicyOutput
from marl_runtime.learners.losses import Loss, value_error
from marl_runtime.learners.off_policy.base import OffPolicy, require_simultaneous
from marl_runtime.learners.off_policy.batches import EVERY, NEXT, NOW, Batch, ValueScale
from marl_runtime.learners.optimiser import joint_gradient
from marl_runtime.learners.settings import QMixSettings, QSettings
from marl_runtime.learners.sides import SideWatch
from marl_runtime.networks.inputs import Inputs
from marl_runtime.networks.layers import concatenate
from marl_runtime.networks.mixers import StateMixer


class IQL(OffPolicy[QSettings]):
    """Each agent fits its own value to its own reward."""

    Settings = QSettings
    HEAD = "values"
    READS_STATE = False

    def __init__(self, groups: Sequence[Group[QSettings]], context: Context) -> None:
        reader = reader_for(groups, [central_input("auto", context.spec)] * self.READS_STATE, context)
        settings = groups[0].settings
        super().__init__(groups, context, reader, [self.MIXES] * len(groups), td_lambda=settings.td_lambda)
        self.target_policies = self.add_policy_targets()
        self.parts["scales"] = self._scale = ValueScale(1, settings.normalize_values).to(context.device)

    def mix(self, values: Tensor, batch: Batch, target: bool) -> Tensor:
        """Mix the agents' values (T, B, N) of the frames acted on; for a `target`, of those reached."""
        return values

    def explore(self, group: Group[QSettings], outputs: Tensor) -> Tensor:
        return group.policy.head.greedy(outputs)

    def q_loss(self, batch: Batch, outputs: list[PolicyOutput], values: Tensor, targets: Tensor) -> Loss:
        """`outputs` are each group's in all T + 1 frames. `values` are those of the actions taken, mixed."""
        errors = value_error(values, targets, self.settings.huber_delta)
        loss = batch.mean(errors * batch.importance, batch.backup.fitted)
        return loss, {"q_loss": loss}

    def values_and_targets(self, batch: Batch, outputs: list[PolicyOutput]) -> tuple[Tensor, Tensor]:
        heads, trained = [group.policy.head for group in self.groups], [x.outputs for x in outputs]
        values = self._mixed_values(batch, outputs)
        with torch.no_grad():
            slow = [x.outputs for x in self.outputs(self.target_policies, batch, NEXT)]
            rows = zip(
                heads, slow, [own[NEXT] for own in trained] if self.settings.double_q else slow, strict=True
            )
            best = [head.value_of(own, head.greedy(chooser)) for head, own, chooser in rows]
            next_values = self._scale.real(self.mix(concatenate(best) * batch.present, batch, target=True))
            return values, self._scale(batch.backup.targets(next_values), batch.backup.fitted)

    def batch_values(self, batch: Batch) -> Tensor:
        return self._scale.real(self._mixed_values(batch, self.outputs(self.policies, batch, EVERY)))

    def _mixed_values(self, batch: Batch, outputs: list[PolicyOutput]) -> Tensor:
        rows = zip(self.groups, outputs, batch.actions, strict=True)
        chosen = [self._value_of(group, own.outputs[NOW], action) for group, own, action in rows]
        return self.mix(concatenate(chosen) * batch.loss_mask, batch, target=False)

    def _value_of(self, group: Group[QSettings], outputs: Tensor, actions: Tensor) -> Tensor:
        """Under advantage learning, outputs lie further below the best one than their actions' values do."""
        head, share = group.policy.head, self.settings.advantage_learning
        chosen = head.value_of(outputs, actions)
        if not share:
            return chosen
        outputs = outputs.detach()
        return chosen + share * (head.value_of(outputs, head.greedy(outputs)) - chosen.detach())

    def update(self, batch: Batch) -> Tensor:
        outputs, fitted = self.outputs(self.policies, batch, EVERY), batch.backup.fitted
        values, targets = self.values_and_targets(batch, outputs)
        loss, logs = self.q_loss(batch, outputs, values, targets)
        gradients = joint_gradient(self.optimisers, loss)
        norm = torch.linalg.vector_norm(torch.cat(gradients))
        for optimiser, gradient in zip(self.optimisers, gradients, strict=True):
            optimiser.step(gradient, norm)
        self.soft_update_targets()
        values = values.detach()
        self.log_values(self._scale.real(values), batch)
        for group in self.groups:
            self.log(group, **logs, q_grad_norm=norm)
        return ((values - targets).abs() * fitted).sum(-1) / fitted.sum(-1).clamp(min=1)


class VDN(IQL):
    """The sum of the agents' values is fitted to their mean reward, until the last of them has ended."""

    MIXES = WHOLE_TEAM = True

    def __init__(self, groups: Sequence[Group[QSettings]], context: Context) -> None:
        super().__init__(groups, context)
        self.parts["sides"] = self._sides = SideWatch(self.reader.agents, context.num_envs)

    @classmethod
    def check(cls, settings: Any, spec: EnvSpec) -> None:
        require_simultaneous(settings, spec)
        super().check(settings, spec)

    def observe(self, step: Step) -> None:
        self._sides.warn_if_opposed(step)
        super().observe(step)

    def mix(self, values: Tensor, batch: Batch, target: bool) -> Tensor:
        return values.sum(-1, keepdim=True)


class QMIX(VDN):
    """As VDN, with a learned mixer that reads the state."""

    Settings = QMixSettings
    READS_STATE = True

    def __init__(self, groups: Sequence[Group[QSettings]], context: Context) -> None:
        super().__init__(groups, context)
        settings, agents = self.settings, len(self.reader.agents)
        self._sources = central_sources(central_input("auto", context.spec), groups, self.reader)
        self._mixer = StateMixer(Inputs([*self._sources.values()], settings, True, None), agents, settings)
        lr = max((group.settings.lr for group in groups), key=self.now)
        self.parts["mixer"] = optimiser = self.make_optimiser(self._mixer, settings, lr)
        self.optimisers.append(optimiser)
        assert isinstance(settings, QMixSettings)
        self._warmup = settings.mixer_warmup if settings.mixer == "monotonic" else 0
        self._target_mixer: nn.Module = self.add_target(self._mixer, optimiser)

    def mix(self, values: Tensor, batch: Batch, target: bool) -> Tensor:
        mixer, frames = (self._target_mixer, NEXT) if target else (self._mixer, NOW)
        sources = [[leaf[frames] for leaf in batch.observed.sources[index]] for index in self._sources]
        mixed = mixer(values, sources, batch.present if target else batch.acted)
        if not self._warmup:
            return mixed
        return mixed + self._share_of_sum() * (super().mix(values, batch, target) - mixed)

    @varying
    def _share_of_sum(self) -> float:
        return max(1 - self.progress / self._warmup, 0)

    def track(self, observed: Observed) -> None:
        super().track(observed)
        present, read = self.reader.present(observed), self._sources
        self._mixer.inputs.track([observed.sources[i] for i in read], [present[i] for i in read])
