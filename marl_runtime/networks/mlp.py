"""Stacks of hidden layers."""

import math
from collections.abc import Sequence

from torch import nn

from marl_runtime.networks.layers import Dense, LayerNorm
from marl_runtime.networks.settings import NetworkSettings


def hidden_layers(inputs: int, widths: Sequence[int], settings: NetworkSettings) -> nn.Sequential:
    gain = 5 / 3 if settings.activation == "tanh" else math.sqrt(2)
    layers = nn.Sequential()
    for width in widths:
        layers.append(Dense(inputs, width, settings.init, gain, settings.activation))
        if settings.layer_norm:
            layers.append(LayerNorm(width))
        inputs = width
    return layers
