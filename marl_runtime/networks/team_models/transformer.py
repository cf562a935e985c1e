"""The Multi-Agent Transformer (Wen et al. 2022): an encoder of observations, and a decoder of actions."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from marl_runtime.networks.team_models.attention import Attention, attention_blocks
from marl_runtime.networks.team_models.base import AutoregressiveModel


class Transformer(Attention, AutoregressiveModel):
    def __init__(self, agents: int, width: int, settings: Any) -> None:
        super().__init__(agents, width, settings)
        self.among_actions, self.to_actions = (attention_blocks(width, settings) for _ in range(2))

    def decode(self, features: Tensor, actions: Tensor) -> Tensor:
        count = features.shape[1]
        causal = torch.ones(count, count, dtype=torch.bool, device=features.device).tril()
        x = functional.pad(actions[:, :-1], (0, 0, 1, 0))  # Each agent's row begins with the action before.
        for among_actions, to_actions in zip(self.among_actions, self.to_actions, strict=True):
            x = to_actions(features, among_actions(x, x, causal), causal)
        return x
