"""A policy network, for the agents that share it."""

from gymnasium import Space
from torch import Tensor, nn

from marl_runtime.networks.action_head import ActionHead, HeadKind
from marl_runtime.networks.encoders import Leaves
from marl_runtime.networks.inputs import Inputs, Source
from marl_runtime.networks.layers import Dense
from marl_runtime.networks.mlp import hidden_layers
from marl_runtime.networks.recurrent import Core, History
from marl_runtime.networks.settings import NetworkSettings


class Policy(nn.Module):
    def __init__(
        self,
        observation_space: Space,
        action_space: Space,
        agents: int,
        settings: NetworkSettings,
        kind: HeadKind,
    ) -> None:
        super().__init__()
        self.observation_space, self.action_space = observation_space, action_space
        self.settings, self.kind = settings, kind
        self.source = Source(observation_space, agents, settings.encoder)
        self.inputs = Inputs([self.source], settings)
        self.hidden = hidden_layers(self.inputs.width, settings.hidden, settings)
        self.core = Core(settings)
        self.head = ActionHead(action_space, kind)
        self.output = Dense(settings.hidden[-1], self.head.width, settings.init, settings.output_gain)

    def forward(
        self, obs: Leaves, mask: Tensor | None, history: History, slots: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        """From leaves (T, B, A, *shape): the head's outputs, (T, B, A, width), and the hidden states."""
        features, hidden_states = self.core(self.hidden(self.inputs([obs], slots)), history)
        outputs = self.output(features)
        return (outputs if mask is None else self.head.masked(outputs, mask)), hidden_states
