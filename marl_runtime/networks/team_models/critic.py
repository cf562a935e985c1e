"""A team model as a critic. It takes a central critic's one row apart into a token for each agent."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from marl_runtime.networks.inputs import Inputs, id_codes
from marl_runtime.networks.layers import Dense, concatenate
from marl_runtime.networks.mlp import hidden_layers
from marl_runtime.networks.settings import NetworkSettings
from marl_runtime.networks.team_models.base import TeamView, make_team_model


class TeamCritic(nn.Module):
    """The row holds each source's agents, then who is alive, and then the actions of the first sources."""

    served: Tensor

    def __init__(
        self,
        inputs: Inputs,
        actions: Sequence[tuple[int, int]],
        served: Sequence[int],
        heads: int,
        settings: NetworkSettings,
    ) -> None:
        """`actions` is as for `QNetwork`, and `served` lists the tokens that get `heads` values."""
        super().__init__()
        *sources, (_, self._flags) = inputs.shapes
        self._counts = [count for count, _ in sources]
        self._sizes = [count * width for count, width in (*inputs.shapes, *actions)]
        self._ids = settings.agent_id
        widths = [width + id_codes(count, self._ids).shape[1] for count, width in sources]
        for index, (_, width) in enumerate(actions):
            widths[index] += width
        self.embeddings = nn.ModuleList(hidden_layers(width, settings.hidden, settings) for width in widths)
        self.team_model = make_team_model("critic", sum(self._counts), settings)
        self.output = Dense(settings.hidden[-1], heads, settings.init)
        self.register_buffer("served", torch.tensor(served), persistent=False)
        self.out_features = heads * len(served)

    def forward(self, row: Tensor) -> Tensor:
        parts = row.flatten(0, -2).split(self._sizes, -1)
        flags, actions, tokens = parts[len(self._counts)], parts[len(self._counts) + 1 :], []
        for index, (count, embedding) in enumerate(zip(self._counts, self.embeddings, strict=True)):
            own = [x.unflatten(-1, (count, -1)) for x in (parts[index], *actions[index : index + 1])]
            if (ids := id_codes(count, self._ids)).numel():
                own.append(ids.to(row.device).expand(len(flags), -1, -1))
            tokens.append(embedding(concatenate(own)))
        # Tokens beyond the flags are other learners' actions.
        alive = functional.pad(flags, (0, sum(self._counts) - self._flags), value=1.0) > 0.5
        features = self.team_model(concatenate(tokens, 1) * alive.unsqueeze(-1), TeamView.of(alive))
        return self.output(features.index_select(1, self.served)).view(*row.shape[:-1], self.out_features)
