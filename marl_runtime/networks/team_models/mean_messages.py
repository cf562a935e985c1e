"""CommNet (Sukhbaatar et al. 2016): each agent hears the mean of its neighbours' messages."""

import torch
from torch import Tensor

from marl_runtime.networks.mlp import hidden_layers
from marl_runtime.networks.settings import NetworkSettings
from marl_runtime.networks.team_models.base import TeamModel, TeamView


class MeanMessages(TeamModel):
    def __init__(self, agents: int, width: int, settings: NetworkSettings) -> None:
        super().__init__()
        self.say = hidden_layers(width, [width], settings)
        self.listen = hidden_layers(2 * width, [width], settings)

    def forward(self, features: Tensor, team: TeamView) -> Tensor:
        others = team.links.float() - torch.eye(features.shape[1], device=features.device)
        heard = (others / others.sum(-1, keepdim=True).clamp(min=1)) @ self.say(features)
        return features + self.listen(torch.cat([features, heard], -1))
