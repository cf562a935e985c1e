"""From a set of entities to one vector, whatever their order and number.

B is the batch, R the rows of a set and F the features of an entity.
"""

import math
from typing import Any

import torch
from torch import Tensor, nn

from marl_runtime.networks.layers import Dense
from marl_runtime.networks.registry import load_part
from marl_runtime.networks.settings import NetworkSettings
from marl_runtime.networks.team_models.attention import AttentionSettings, attention_blocks


class SetEncoder(nn.Module):
    """One is built for each set in an observation, with `(features, settings)`."""

    def forward(self, entities: Tensor, valid: Tensor) -> Tensor:
        """(B, R, F) to (B, any width). `valid` is bool (B, R); the other rows are zeros. R may vary."""
        raise NotImplementedError


class DeepSets(SetEncoder):
    """Zaheer et al. (2017), with the mean and the maximum: unlike a sum, they do not grow with the set."""

    def __init__(self, features: int, settings: NetworkSettings) -> None:
        super().__init__()
        widths = zip((features, *settings.hidden), settings.hidden, strict=False)
        self.embed = nn.Sequential(*(Dense(*pair, settings.init, math.sqrt(2), "relu") for pair in widths))

    def forward(self, entities: Tensor, valid: Tensor) -> Tensor:
        return _pooled(self.embed(entities), valid)


class SetAttention(DeepSets):
    """Entities read each other before they are pooled, as in the Set Transformer (Lee et al. 2019)."""

    Settings = AttentionSettings

    def __init__(self, features: int, settings: Any) -> None:
        super().__init__(features, settings)
        self.blocks = attention_blocks(settings.hidden[-1], settings)

    def forward(self, entities: Tensor, valid: Tensor) -> Tensor:
        x = self.embed(entities)
        for block in self.blocks:
            x = block(x, x, valid.unsqueeze(1))
        return _pooled(x.relu(), valid)


def _pooled(x: Tensor, valid: Tensor) -> Tensor:
    """`x` is never negative, so a row of zeros changes no maximum, and an empty set gives zeros."""
    weights = valid.unsqueeze(-1).to(x.dtype)
    x = x * weights
    return torch.cat([x.sum(1) / weights.sum(1).clamp(min=1), x.amax(1)], -1)


def is_set_encoder(name: str) -> bool:
    """Whether `encoder = name` reads only the sets, and leaves the rest to the built-in layers."""
    found = load_part("encoder", name) if name else DeepSets
    return isinstance(found, type) and issubclass(found, SetEncoder)
