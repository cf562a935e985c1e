"""Mixers, which turn N agents' action values into the team's."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from marl_runtime.networks.encoders import Leaves
from marl_runtime.networks.inputs import Inputs
from marl_runtime.networks.layers import Dense
from marl_runtime.networks.plugging import TRIAL_BATCH, build_part


class MonotonicMixer(nn.Module):
    """QMIX's network of one hidden layer, whose non-negative weights are made from the state."""

    def __init__(self, agents: int, inputs: int, settings: Any) -> None:
        super().__init__()
        width, hypernet = settings.mixer_width, settings.hypernet_hidden

        def from_state(outputs: int, hidden: Sequence[int]) -> nn.Sequential:
            layers, size = nn.Sequential(), inputs
            for next_size in hidden:
                layers.append(Dense(size, next_size, settings.init, activation="relu"))
                size = next_size
            return layers.append(Dense(size, outputs, settings.init))

        self.hidden_weight = from_state(agents * width, hypernet)
        self.hidden_bias = from_state(width, ())
        self.output_weight = from_state(width, hypernet)
        for hypernet_layers in (self.hidden_weight, self.output_weight) if settings.normalize_obs else ():
            # The mean state then reads as 0. Weights of 0 there would pass no gradient to the agents.
            nn.init.uniform_(hypernet_layers[-1].get_parameter("bias"), 0, 2 / width**0.5)
        self.output_bias = from_state(1, hypernet or (width,))

    def forward(self, values: Tensor, state: Tensor, alive: Tensor) -> Tensor:
        """From values (B, N), which are 0 where not `alive`, and the state, (B, S): (B, 1)."""
        weight = self.hidden_weight(state).abs().unflatten(-1, (values.shape[-1], -1))
        hidden = functional.elu((values.unsqueeze(-1) * weight).sum(-2) + self.hidden_bias(state))
        return (hidden * self.output_weight(state).abs()).sum(-1, keepdim=True) + self.output_bias(state)


class StateMixer(nn.Module):
    """The module that `mixer` names, with the encoders of its state."""

    def __init__(self, inputs: Inputs, agents: int, settings: Any) -> None:
        super().__init__()
        self.inputs, values = inputs, torch.zeros(TRIAL_BATCH, agents)
        self.module = build_part(
            "mixer",
            settings.mixer,
            {"agents": agents, "inputs": inputs.width, "settings": settings},
            lambda mixer: mixer(values, torch.zeros(TRIAL_BATCH, inputs.width), values == 0),
            (TRIAL_BATCH, 1),
        )

    def forward(self, values: Tensor, sources: Sequence[Leaves], alive: Tensor) -> Tensor:
        """(T, B, N) to (T, B, 1)."""
        state = self.inputs(sources).flatten(0, 2).clone()  # The module may change it in place.
        return self.module(values.flatten(0, 1), state, alive.flatten(0, 1)).reshape(*values.shape[:2], 1)
