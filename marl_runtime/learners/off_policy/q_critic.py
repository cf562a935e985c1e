"""The critic of DDPG and SAC. Its hidden state moves on the buffer's actions; others branch off it."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn

from marl_runtime.buffers.storage import map_tensors
from marl_runtime.learners.critic_plans import CriticPlan
from marl_runtime.learners.group import Group
from marl_runtime.learners.off_policy.batches import EVERY, NEXT, NOW, Batch
from marl_runtime.networks.critics import QNetwork
from marl_runtime.networks.layers import concatenate
from marl_runtime.networks.recurrent import History


class Trace(NamedTuple):
    """What one network's pass over the buffer's actions leaves for the branches, without gradients."""

    state_share: Tensor
    hidden_states: Tensor
    """Before each step."""


def _by_agent(values: Tensor) -> Tensor:
    """(T, B, rows, outputs, heads) to (T, B, agents, heads)."""
    return values.flatten(2, 3)


class QCritic(nn.Module):
    """One network, or twins. Actions are lists of each group's encoding, (T, B, A, width), 0 if absent."""

    def __init__(self, plan: CriticPlan, groups: Sequence[Group], twin: str) -> None:
        super().__init__()
        self.plan = plan
        self._read_groups = list(range(len(groups))) if plan.central else plan.groups
        actions = [(len(groups[i].agents), groups[i].policy.head.encoded_width) for i in self._read_groups]
        self._networks = [
            QNetwork(plan.make_inputs(), actions, plan.served, 2 if twin == "heads" else 1, plan.network)
            for _ in range(2 if twin == "networks" else 1)
        ]
        self.networks = nn.ModuleList(self._networks)
        self._trained = [parameter for parameter in self.parameters() if parameter.requires_grad]

    def track(self, sources: Sequence, present: Sequence[Tensor]) -> None:
        for network in self._networks:
            network.inputs.track(self.plan.read(sources), self.plan.read(present))

    def values(self, batch: Batch, taken: list[Tensor]) -> tuple[Tensor, list[Trace]]:
        """The values of the buffer's actions, (T, B, agents, twins)."""
        values, traces = [], []
        for network in self._networks:
            state_share = network.state_share(self._sources(batch, NOW))
            own, hidden_states = network(state_share + self._share(network, taken), self._history(batch))
            before = torch.cat([torch.zeros_like(hidden_states[:1]), hidden_states[:-1].detach()])
            values.append(_by_agent(own))
            traces.append(Trace(state_share.detach(), self._cleared(before, batch, NOW)))
        return concatenate(values), traces

    def next_values(self, batch: Batch, taken: list[Tensor], next_actions: list[Tensor]) -> Tensor:
        """The smaller twin's value of `next_actions` in the frames reached, (T, B, agents)."""
        values = []
        for network in self._networks:
            if self.plan.network.recurrent:
                state_share = network.state_share(self._sources(batch, EVERY))
                hidden_states = network.remember(
                    state_share[NOW] + self._share(network, taken), self._history(batch)
                )
                state_share, hidden_states = state_share[NEXT], self._cleared(hidden_states, batch, NEXT)
            else:
                state_share = network.state_share(self._sources(batch, NEXT))
                hidden_states = state_share[..., :0]
            values.append(
                _by_agent(network.branch(state_share + self._share(network, next_actions), hidden_states))
            )
        return concatenate(values).amin(-1)

    def own_values(self, traces: list[Trace], others: list[Tensor], own: dict[int, Tensor]) -> Tensor:
        """The value of each agent of `own`'s groups when it alone swaps its action in `others` for that.

        (T, B, agents, twins), from as many networks as there are traces. Gradients reach only `own`.
        """
        for parameter in self._trained:
            parameter.requires_grad = False
        values = []
        try:
            for network, trace in zip(self._networks, traces, strict=False):
                places = [(self._read_groups.index(index), index) for index in own]
                swaps = concatenate(
                    [network.own_shares(place, own[i] - others[i]) for place, i in places], -2
                )
                shares = trace.state_share + self._share(network, others) + swaps
                values.append(network.branch_each(shares, trace.hidden_states, self.plan.outputs_of([*own])))
        finally:
            for parameter in self._trained:
                parameter.requires_grad = True
        return concatenate(values)

    def _sources(self, batch: Batch, frames: slice) -> tuple:
        return map_tensors(lambda x: x[frames], self.plan.read(batch.observed.sources))

    def _share(self, network: QNetwork, actions: list[Tensor]) -> Tensor:
        return network.action_share([actions[index] for index in self._read_groups])

    def _history(self, batch: Batch) -> History:
        """A joined critic's hidden state belongs to the episode, which a window never leaves."""
        return History() if self.plan.joined else batch.history(NOW, self.plan.columns[0])

    def _cleared(self, hidden_states: Tensor, batch: Batch, frames: slice) -> Tensor:
        return (
            hidden_states
            if self.plan.joined
            else hidden_states * self.plan.select(batch.keep[frames]).unsqueeze(-1)
        )
