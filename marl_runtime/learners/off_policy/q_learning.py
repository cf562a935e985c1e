"""IQL, VDN (Sunehag et al. 2018) and QMIX (Rashid et al. 2018): Q-learning through a mixer."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from marl_runtime.buffers.frames import Observed
from marl_runtime.envs.contract import Step
from marl_runtime.learners.base import Context
from marl_runtime.learners.critic_plans import central_sources, reader_for, resolve_input
from marl_runtime.learners.group import Group
from marl_runtime.learners.losses import mean_weights, value_error
from marl_runtime.learners.off_policy.base import OffPolicy
from marl_runtime.learners.off_policy.batches import EVERY, NEXT, NOW, Batch, ValueScale
from marl_runtime.learners.optimiser import Optimiser, joint_gradient
from marl_runtime.learners.settings import QMixSettings, QSettings
from marl_runtime.learners.sides import SideWatch
from marl_runtime.networks.inputs import Inputs
from marl_runtime.networks.layers import concatenate
from marl_runtime.networks.mixers import MonotonicMixer


class IQL(OffPolicy[QSettings]):
    """Each agent fits its own value to its own reward."""

    HEAD = "values"
    MIXER_INPUTS: tuple[str, ...] = ()

    def __init__(self, groups: Sequence[Group[QSettings]], context: Context) -> None:
        reader, settings = reader_for(groups, self.MIXER_INPUTS, context), groups[0].settings
        super().__init__(groups, context, reader, [self.MIXES] * len(groups), td_lambda=settings.td_lambda)
        self._target_policies = self.add_policy_targets()
        self.parts["scales"] = self._scale = ValueScale(1, settings.normalize_values).to(context.device)

    def mix(self, values: Tensor, batch: Batch, target: bool) -> Tensor:
        """Mix the agents' values (T, B, N) of the frames acted on; for a `target`, of those reached."""
        return values

    def explore(self, group: Group[QSettings], outputs: Tensor) -> Tensor:
        return group.policy.head.greedy(outputs)

    def values_and_targets(self, batch: Batch) -> tuple[Tensor, Tensor]:
        chosen, best = [], []
        for index, group in enumerate(self.groups):
            head, outputs = group.policy.head, self.outputs(index, group.policy, batch, EVERY)
            chosen.append(head.value_of(outputs[NOW], batch.actions[index]))
            with torch.no_grad():
                slow = self.outputs(index, self._target_policies[index], batch, NEXT)
                best.append(
                    head.value_of(slow, head.greedy(outputs[NEXT] if self.settings.double_q else slow))
                )
        values = self.mix(concatenate(chosen) * batch.loss_mask, batch, target=False)
        with torch.no_grad():
            next_values = self._scale.real(self.mix(concatenate(best) * batch.present, batch, target=True))
            return values, self._scale(batch.backup.targets(next_values), batch.backup.fitted)

    def update(self, batch: Batch) -> Tensor:
        values, targets = self.values_and_targets(batch)
        loss_mask = batch.backup.fitted
        weights = mean_weights(loss_mask)
        loss = (value_error(values, targets, self.settings.huber_delta) * (weights * batch.importance)).sum()
        gradients = joint_gradient(self.optimisers, loss)
        norm = torch.linalg.vector_norm(torch.cat(gradients))
        for optimiser, gradient in zip(self.optimisers, gradients, strict=True):
            optimiser.step(gradient, self.progress, norm)
        self.soft_update_targets(self.updates)
        values = values.detach()
        self.log_values(self._scale.real(values), batch)
        for group in self.groups:
            self.log(group, q_loss=loss.detach(), q_grad_norm=norm)
        return ((values - targets).abs() * loss_mask).sum(-1) / loss_mask.sum(-1).clamp(min=1)


class VDN(IQL):
    """The sum of the agents' values is fitted to their mean reward, until the last of them has ended."""

    MIXES = True

    def __init__(self, groups: Sequence[Group[QSettings]], context: Context) -> None:
        super().__init__(groups, context)
        self.parts["sides"] = self._sides = SideWatch(self.reader.agents, context.num_envs)

    def observe(self, step: Step) -> None:
        self._sides.warn_if_opposed(step)
        super().observe(step)

    def mix(self, values: Tensor, batch: Batch, target: bool) -> Tensor:
        return values.sum(-1, keepdim=True)


class QMIX(VDN):
    """As VDN, with a learned mixer that reads the state."""

    MIXER_INPUTS = ("auto",)

    def __init__(self, groups: Sequence[Group[QSettings]], context: Context) -> None:
        super().__init__(groups, context)
        settings = self.settings
        assert isinstance(settings, QMixSettings)
        self._sources = central_sources(resolve_input("auto", context.spec), groups, self.reader)
        inputs = Inputs(list(self._sources.values()), settings, joined=True)
        shape = len(self.reader.agents), settings.mixer_width, settings.hypernet_hidden
        self._mixer = MonotonicMixer(inputs, *shape, settings.init, bool(settings.normalize_obs)).to(
            context.device
        )
        self.parts["mixer"] = optimiser = Optimiser(self._mixer, settings, max(g.settings.lr for g in groups))
        self.optimisers.append(optimiser)
        self._target_mixer: nn.Module = self.add_target(self._mixer, optimiser)

    def mix(self, values: Tensor, batch: Batch, target: bool) -> Tensor:
        mixer, frames = (self._target_mixer, NEXT) if target else (self._mixer, NOW)
        return mixer(values, [[leaf[frames] for leaf in batch.observed.sources[i]] for i in self._sources])

    def track(self, observed: Observed) -> None:
        super().track(observed)
        present, read = self.reader.present(observed), self._sources
        self._mixer.inputs.track([observed.sources[i] for i in read], [present[i] for i in read])
