"""Past policies: copies of a team's learning agents, which no later update can change."""

from collections.abc import Collection
from dataclasses import replace
from typing import Any

import torch

from marl_runtime.learners.team import Team
from marl_runtime.networks.policy import Policy
from marl_runtime.networks.team_models.base import make_team_model
from marl_runtime.training.streams import own_streams


class Pool:
    """At most `size` snapshots, spread evenly over the run so far."""

    def __init__(self, team: Team, size: int, device: torch.device) -> None:
        self._live = Team([group for group in team.groups if group.learns])
        self._size, self._device = size, device
        self.snapshots: dict[int, Team] = {}
        """By the step at which each was taken, oldest first."""

    def add(self, step: int, greedy: bool, in_use: Collection[int] = ()) -> None:
        """Take a snapshot. A full pool drops the one that leaves the smallest gap, unless it is `in_use`."""
        self.snapshots[step] = self._copy(self._live.weights(), greedy)
        if len(self.snapshots) > self._size:
            steps = [0, *self.snapshots]
            gaps = {
                own: after - before for before, own, after in zip(steps, steps[1:], steps[2:], strict=False)
            }
            free = [own for own in gaps if own not in in_use]
            del self.snapshots[min(free, key=gaps.__getitem__, default=step)]

    def state_dict(self) -> list[Any]:
        return [(step, team.weights(), team.is_greedy) for step, team in self.snapshots.items()]

    def load_state_dict(self, state: list[Any]) -> None:
        self.snapshots = {step: self._copy(weights, greedy) for step, weights, greedy in state}

    def _copy(self, weights: dict[str, Any], greedy: bool) -> Team:
        """Built anew, as a saved team is: a user's model need not survive `deepcopy`."""
        groups = []
        with own_streams(0, self._device):  # Drawing the first weights must not disturb training.
            for linked in self._live.linked():
                model = linked[0].team_model
                model = model and make_team_model("model", model.built_for, linked[0].policy.settings)
                for group in linked:
                    old = group.policy
                    policy = Policy(
                        old.observation_space, old.action_space, old.source.agents, old.settings, old.kind
                    )
                    groups.append(replace(group, network=policy, team_model=model, greedy=greedy))
                    groups[-1].load_weights(weights[group.name])
                    for module in filter(None, (policy, model)):
                        module.to(self._device)
        return Team(groups)
