"""Transformer blocks over a team's agents (Vaswani et al. 2017), as messages or as a critic."""

import math
from typing import Annotated, Any

from pydantic import Field
from torch import Tensor, nn

from marl_runtime.errors import UsageError
from marl_runtime.networks.layers import Dense
from marl_runtime.networks.settings import Settings, Whole
from marl_runtime.networks.team_models.base import TeamModel, TeamView

_UNSEEN = -1e9


class AttentionSettings(Settings):
    attention_heads: Annotated[Whole, Field(ge=1)] = 1
    """Heads in each attention block. They must divide the last hidden width."""
    attention_blocks: Annotated[Whole, Field(ge=1, le=16)] = 1
    """Blocks, which are rounds of messages: with `neighbours`, each carries news one link further."""


class AttentionBlock(nn.Module):
    """Each row of `x` reads the rows of `source` that it is linked to, and then thinks by itself."""

    def __init__(self, width: int, heads: int, settings: Any) -> None:
        super().__init__()
        if width % heads:
            raise UsageError(f"attention_heads = {heads} must divide the last hidden width, {width}.")
        self.heads, init = heads, settings.init
        self.query, self.value = Dense(width, width, init), Dense(width, width, init)
        # With one head, the query and the value already learn all that these two would.
        self.key, self.mix = (Dense(width, width, init) if heads > 1 else nn.Identity() for _ in range(2))
        self.think = Dense(width, width, init, activation=settings.activation)

    def forward(self, x: Tensor, source: Tensor, links: Tensor) -> Tensor:
        """`x` is (B, N, H), `source` is (B, M, H), and `links` is bool and broadcasts to (B, N, M)."""
        query, key, value = (
            each.unflatten(-1, (self.heads, -1)).transpose(1, 2)
            for each in (self.query(x), self.key(source), self.value(source))
        )
        scores = (query @ key.mT / math.sqrt(key.shape[-1])).masked_fill(~links.unsqueeze(-3), _UNSEEN)
        # Along a short last axis torch's softmax is not vectorised.
        weights = scores.movedim(-1, 0).softmax(0).movedim(0, -1)
        x = x + self.mix((weights @ value).transpose(1, 2).flatten(-2))
        return x + self.think(x)


def attention_blocks(width: int, settings: Any) -> nn.ModuleList:
    heads, count = settings.attention_heads, settings.attention_blocks
    return nn.ModuleList(AttentionBlock(width, heads, settings) for _ in range(count))


class Attention(TeamModel):
    Settings = AttentionSettings

    def __init__(self, agents: int, width: int, settings: Any) -> None:
        super().__init__()
        self.blocks = attention_blocks(width, settings)

    def forward(self, features: Tensor, team: TeamView) -> Tensor:
        for block in self.blocks:
            features = block(features, features, team.links)
        return features
