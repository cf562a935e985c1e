"""What a team model is. B is the batch, N the team's agents and H the width of their features."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from marl_runtime.networks.plugging import TRIAL_BATCH, build_part
from marl_runtime.networks.registry import load_part
from marl_runtime.networks.settings import NetworkSettings


class TeamView(NamedTuple):
    alive: Tensor
    """Bool (B, N)."""
    links: Tensor
    """Bool (B, N, N): agent i may read agent j, because j is a living neighbour or is i itself."""

    @classmethod
    def of(cls, alive: Tensor, neighbours: Tensor | None = None) -> "TeamView":
        others = alive.unsqueeze(-2) if neighbours is None else alive.unsqueeze(-2) & neighbours
        return cls(alive, others | torch.eye(alive.shape[-1], dtype=torch.bool, device=alive.device))


class TeamModel(nn.Module):
    """One module for a whole team. Each agent's own layers have brought its observation to one width.

    It is built with `(agents, width, settings)`. One that does not use `agents` can play teams of any size.
    """

    built_for: int
    """The number of agents that it was built with."""

    def forward(self, features: Tensor, team: TeamView) -> Tensor:
        """(B, N, H) to (B, N, H). An absent agent's features are zeros."""
        raise NotImplementedError


class AutoregressiveModel(TeamModel):
    """A team model whose agents act one after another, each knowing the actions before its own."""

    def decode(self, features: Tensor, actions: Tensor) -> Tensor:
        """From features and embedded actions, both (B, N, H), the features that the agents act on.

        Row i may depend only on the actions before i. While acting, N counts only the agents so far.
        """
        raise NotImplementedError


def team_model_class(name: str) -> type[TeamModel] | None:
    found = load_part("model", name)
    return found if isinstance(found, type) and issubclass(found, TeamModel) else None


def is_autoregressive(name: str) -> bool:
    return issubclass(team_model_class(name) or TeamModel, AutoregressiveModel)


def make_team_model(key: str, agents: int, settings: NetworkSettings) -> TeamModel:
    shape = TRIAL_BATCH, agents, settings.hidden[-1]
    model = build_part(
        key,
        settings.model,
        {"agents": agents, "width": shape[-1], "settings": settings},
        lambda model: model(torch.zeros(shape), TeamView.of(torch.ones(shape[:2], dtype=torch.bool))),
        shape,
    )
    model.built_for = agents
    return model
