"""Critics. One with joined inputs runs once for each env and has an output for each of its N agents."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from marl_runtime.networks.encoders import Leaves
from marl_runtime.networks.inputs import Inputs
from marl_runtime.networks.layers import Dense, activate, concatenate
from marl_runtime.networks.models import Stages, make_stages
from marl_runtime.networks.recurrent import Core, History
from marl_runtime.networks.settings import NetworkSettings
from marl_runtime.networks.team_models.base import team_model_class
from marl_runtime.networks.team_models.critic import TeamCritic


def _critic_stages(
    inputs: Inputs,
    actions: Sequence[tuple[int, int]],
    served: Sequence[int],
    heads: int,
    settings: NetworkSettings,
) -> Stages:
    if team_model_class(settings.model):
        return Stages(nn.Sequential(), Core(settings), TeamCritic(inputs, actions, served, heads, settings))
    width = inputs.width + sum(count * width for count, width in actions)
    return make_stages("critic", width, heads * len(served) // inputs.rows, settings)


class ValueNetwork(nn.Module):
    """V(s), for the agents at the places `served` among the learner's."""

    def __init__(self, inputs: Inputs, served: Sequence[int], settings: NetworkSettings) -> None:
        super().__init__()
        self.inputs = inputs
        self.hidden, self.core, self.output = _critic_stages(inputs, (), served, 1, settings)

    def forward(self, sources: Sequence[Leaves], history: History) -> tuple[Tensor, Tensor]:
        """Values (T, B, N), and the hidden state after each step."""
        features, hidden_states = self.core(self.hidden(self.inputs(sources)), history)
        return self.output(features).flatten(-2), hidden_states


class QNetwork(nn.Module):
    """Q(s, a), in stages, so that several actions can be tried on one state and one hidden state.

    The first layer is a sum: a share from the state, and a share from each agent's action. Changing one
    agent's action therefore costs one row, however many agents there are. Where a user's module or a team
    model has the first layer, the shares only put the inputs side by side.
    """

    from_actions: Tensor

    def __init__(
        self,
        inputs: Inputs,
        actions: Sequence[tuple[int, int]],
        served: Sequence[int],
        heads: int,
        settings: NetworkSettings,
    ) -> None:
        """`actions` has the number of agents and the encoded width of each group that it reads."""
        super().__init__()
        self.inputs, self.heads = inputs, heads
        self._action_shapes = [(count if inputs.central else 1, width) for count, width in actions]
        self._action_widths = [count * width for count, width in self._action_shapes]
        layers, core, output = _critic_stages(inputs, self._action_shapes, served, heads, settings)
        self.activation = settings.activation if layers else "none"
        self.from_state: nn.Module
        if layers:
            first = layers.pop(0)
            assert isinstance(first, Dense)
            self.from_state = Dense(inputs.width, settings.hidden[0], settings.init)
            self.from_state.weight.data.copy_(first.weight[:, : inputs.width])
            self.from_actions = nn.Parameter(first.weight[:, inputs.width :].detach().t().contiguous())
        else:
            width = sum(self._action_widths)
            self.from_state = nn.ZeroPad1d((0, width))
            self.register_buffer("from_actions", functional.pad(torch.eye(width), (inputs.width, 0)), False)
        self.hidden, self.core, self.output = layers, core, output

    def state_share(self, sources: Sequence[Leaves]) -> Tensor:
        """(T, B, rows, H)."""
        return self.from_state(self.inputs(sources))

    def action_share(self, actions: Sequence[Tensor]) -> Tensor:
        """(T, B, rows, H), from each group's encoded actions, (T, B, A, width)."""
        if not self.inputs.central:
            return actions[0] @ self.from_actions
        return concatenate([action.flatten(-2) for action in actions]).unsqueeze(-2) @ self.from_actions

    def own_shares(self, group: int, action: Tensor) -> Tensor:
        """(T, B, A, H): the share of each agent of one group, apart."""
        weight = self.from_actions.split(self._action_widths)[group]
        count, width = self._action_shapes[group]
        if count == 1:
            return action @ weight
        return torch.einsum("tbaw,awh->tbah", action, weight.view(count, width, -1))

    def forward(self, shares: Tensor, history: History) -> tuple[Tensor, Tensor]:
        """From the summed shares: values (T, B, rows, outputs, heads), and each step's hidden state."""
        features, hidden_states = self.core(self.hidden(activate(shares, self.activation)), history)
        return self.output(features).unflatten(-1, (-1, self.heads)), hidden_states

    def remember(self, shares: Tensor, history: History) -> Tensor:
        """Only the hidden state after each step."""
        return self.core(self.hidden(activate(shares, self.activation)), history)[1]

    def branch(self, shares: Tensor, hidden_states: Tensor) -> Tensor:
        """Values one step off `hidden_states`, (T, B, rows or 1, S), for all T at once."""
        return self.output(self._branch_features(shares, hidden_states)).unflatten(-1, (-1, self.heads))

    def branch_each(self, shares: Tensor, hidden_states: Tensor, agents: slice) -> Tensor:
        """As `branch`, from a row for each of `agents`, and only that agent's value: (T, B, N, heads)."""
        features = self._branch_features(shares, hidden_states)
        if self.output.out_features == self.heads:
            return self.output(features)
        if not isinstance(self.output, Dense):
            return (
                self.output(features).unflatten(-1, (-1, self.heads))[..., agents, :].diagonal(0, -3, -2).mT
            )
        weight = self.output.weight.unflatten(0, (-1, self.heads))[agents]
        return (features.unsqueeze(-2) * weight).sum(-1) + self.output.bias.view(-1, self.heads)[agents]

    def _branch_features(self, shares: Tensor, hidden_states: Tensor) -> Tensor:
        hidden_state = hidden_states.expand(*shares.shape[:-1], -1).flatten(0, 1)
        hidden = self.hidden(activate(shares.flatten(0, 1).unsqueeze(0), self.activation))
        return self.core(hidden, History(hidden_state))[0].view(*shares.shape[:-1], -1)
