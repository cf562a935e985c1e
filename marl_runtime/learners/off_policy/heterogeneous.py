"""HATD3 (Zhong et al. 2024) and HASAC (Liu et al. 2024): MATD3 and MASAC with the sequential update."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from marl_runtime.buffers.replay import Sample
from marl_runtime.capture import assumed
from marl_runtime.learners.off_policy.actor_critic import ActionSample, ActorCritic
from marl_runtime.learners.off_policy.batches import NOW, Batch
from marl_runtime.learners.off_policy.ddpg import TD3
from marl_runtime.learners.off_policy.q_critic import Trace
from marl_runtime.learners.off_policy.sac import SAC
from marl_runtime.learners.sequential import Sequential


class SequentialActorCritic(Sequential, ActorCritic[Any]):
    def sample(self) -> tuple[Batch, Sample]:
        self._order = tuple(self.update_order())
        return super().sample()

    @assumed
    def _order_of_update(self) -> tuple[int, ...]:
        return self._order

    def improve_policies(
        self, batch: Batch, others: list[Tensor], now: Sequence[ActionSample], traces: Sequence[list[Trace]]
    ) -> None:
        """Each policy answers the actions of the policies that have just been updated."""
        *earlier, last = self._order_of_update()
        others = [*others]
        for index in earlier:
            self.climb(batch, others, {index: now[index]}, traces)
            with torch.no_grad():
                updated = self.draw(index, *self.outputs([self.policies[index]], batch, NOW))
            others[index] = updated.actions * batch.acted[..., self.reader.columns[index], None]
        self.climb(batch, others, {last: now[last]}, traces)


class HATD3(TD3, SequentialActorCritic):
    pass


class HASAC(SAC, SequentialActorCritic):
    def next_bonuses(self, batch: Batch, following: Sequence[ActionSample]) -> Tensor:
        """A value holds the entropy of the joint policy."""
        bonuses = super().next_bonuses(batch, following)
        return bonuses.sum(-1, keepdim=True).expand_as(bonuses)
