"""The layers of a policy or a critic, from its inputs to its outputs: the built-in ones, or a user's."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from marl_runtime.networks.layers import Dense
from marl_runtime.networks.mlp import hidden_layers
from marl_runtime.networks.plugging import TRIAL_BATCH, build_part
from marl_runtime.networks.recurrent import Core
from marl_runtime.networks.registry import load_part
from marl_runtime.networks.settings import NetworkSettings
from marl_runtime.networks.team_models.base import team_model_class


class RowModel(nn.Module):
    """A user's module, which sees only a flat batch of rows. So it cannot mix up agents or steps."""

    def __init__(self, key: str, inputs: int, outputs: int, settings: NetworkSettings) -> None:
        super().__init__()
        self.in_features, self.out_features = inputs, outputs
        self.module = build_part(
            key,
            settings.model,
            {"inputs": inputs, "outputs": outputs, "settings": settings},
            lambda module: module(torch.zeros(TRIAL_BATCH, inputs)),
            (TRIAL_BATCH, outputs),
        )

    def forward(self, x: Tensor) -> Tensor:
        rows = x.reshape(-1, self.in_features).clone()  # The module may change them in place.
        return self.module(rows).reshape(*x.shape[:-1], self.out_features)


class Stages(NamedTuple):
    hidden: nn.Sequential
    core: Core
    output: nn.Module


def make_stages(key: str, inputs: int, outputs: int, settings: NetworkSettings) -> Stages:
    """A user's module is the whole network, except that hidden layers and a recurrent core come first."""
    is_own = load_part(key, settings.model) is not None and not team_model_class(settings.model)
    if is_own and not settings.recurrent:
        return Stages(nn.Sequential(), Core(settings), RowModel(key, inputs, outputs, settings))
    hidden, core, width = (
        hidden_layers(inputs, settings.hidden, settings),
        Core(settings),
        settings.hidden[-1],
    )
    if is_own:
        return Stages(hidden, core, RowModel(key, width, outputs, settings))
    return Stages(hidden, core, Dense(width, outputs, settings.init, settings.output_gain))
