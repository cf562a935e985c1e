"""Policies that must be run together: one by itself, or all those that a team model links."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeAlias

import torch
from gymnasium import spaces
from torch import Tensor, nn

from marl_runtime.envs.contract import AgentID
from marl_runtime.envs.trees import nest
from marl_runtime.errors import UsageError
from marl_runtime.learners.group import Group
from marl_runtime.networks.encoders import Leaves
from marl_runtime.networks.layers import concatenate
from marl_runtime.networks.recurrent import History
from marl_runtime.networks.team_models.base import AutoregressiveModel, TeamView

Chooser: TypeAlias = Callable[[int, Tensor], Tensor]
"""From the index of a group and its outputs, (B, A, width), to its actions."""


class PolicyInput(NamedTuple):
    """One group's part of T steps. Tensors are (T, B, A, ...)."""

    obs: Leaves
    mask: Tensor | None
    history: History
    alive: Tensor
    actions: Tensor | None = None
    """Those that were taken. Only an autoregressive model reads them."""


class PolicyOutput(NamedTuple):
    """(T, B, A, ...)."""

    outputs: Tensor
    """Logits, means or action values, which the policy's `head` reads."""
    features: Tensor
    """What the last layer read."""
    hidden_states: Tensor


class JointPolicy:
    def __init__(self, groups: Sequence[Group], first: int, agents: Sequence[AgentID]) -> None:
        """The groups are a learner's from index `first` on. `agents` are all of the env's, in its order."""
        self.groups, self.indices = groups, range(first, first + len(groups))
        self.team_model = groups[0].team_model
        self.recurrent = any(group.policy.settings.recurrent for group in groups)
        self._policies = [group.policy for group in groups]
        self._sizes = [len(group.agents) for group in groups]
        device = self._policies[0].inputs.id_codes.device
        self.slots = [
            None if group.slots is None else torch.tensor(group.slots).to(device) for group in groups
        ]
        self._places = None
        if self.team_model and self._policies[0].settings.neighbours:
            for group in groups:
                _require_neighbours(group, len(agents))
            self._places = torch.tensor([agents.index(x) for group in groups for x in group.agents]).to(
                device
            )

    def network(self) -> nn.Module:
        """All the weights, as one module."""
        return nn.ModuleList([*self._policies, self.team_model]) if self.team_model else self._policies[0]

    def __call__(self, inputs: Sequence[PolicyInput]) -> list[PolicyOutput]:
        features, hidden_states = self._features(inputs)
        if isinstance(self.team_model, AutoregressiveModel):
            taken = [self._embedded(i, x.actions, x.alive) for i, x in enumerate(inputs)]
            features = self._across(self.team_model.decode, features, _tokens(taken))
        rows = zip(self._policies, inputs, features, hidden_states, strict=True)
        return [PolicyOutput(policy.decide(own, x.mask), own, state) for policy, x, own, state in rows]

    def act(self, inputs: Sequence[PolicyInput], choose: Chooser) -> list[tuple[Tensor, Tensor, Tensor]]:
        """For one step: each group's outputs, actions and hidden states, (B, A, ...)."""
        if not isinstance(self.team_model, AutoregressiveModel):
            rows = zip(self.indices, self(inputs), strict=True)
            return [(first := x.outputs[0], choose(index, first), x.hidden_states[0]) for index, x in rows]
        features, hidden_states = self._features(inputs)
        tokens, place, results = _tokens(features), 0, []
        taken = torch.zeros_like(tokens)
        for index, (policy, x) in enumerate(zip(self._policies, inputs, strict=True)):
            outputs, actions = [], []
            for own in (slice(slot, slot + 1) for slot in range(self._sizes[index])):
                place += 1
                decoded = self.team_model.decode(tokens[:, :place], taken[:, :place])[:, -1:]
                outputs.append(policy.decide(decoded, None if x.mask is None else x.mask[0, :, own]))
                actions.append(choose(self.indices[index], outputs[-1]))
                taken[:, place - 1 : place] = self._embedded(index, actions[-1], x.alive[0, :, own])
            results.append((concatenate(outputs, 1), concatenate(actions, 1), hidden_states[index][0]))
        return results

    def _features(self, inputs: Sequence[PolicyInput]) -> tuple[Sequence[Tensor], Sequence[Tensor]]:
        """The team model comes before the recurrent cores, so that a message can be remembered."""
        rows = zip(self._policies, inputs, self.slots, strict=True)
        features: Sequence[Tensor] = [policy.embed(x.obs, slots) for policy, x, slots in rows]
        if self.team_model:
            features = [own * x.alive.unsqueeze(-1) for own, x in zip(features, inputs, strict=True)]
            features = self._across(self.team_model, features, self._view(inputs))
        pairs = [p.core(own, x.history) for p, own, x in zip(self._policies, features, inputs, strict=True)]
        return [own for own, _ in pairs], [state for _, state in pairs]

    def _across(
        self, function: Callable[..., Tensor], features: Sequence[Tensor], more: object
    ) -> list[Tensor]:
        return [*function(_tokens(features), more).unflatten(0, features[0].shape[:2]).split(self._sizes, 2)]

    def _embedded(self, index: int, actions: Tensor | None, alive: Tensor) -> Tensor:
        assert actions is not None
        policy = self._policies[index]
        return policy.action_embedding(policy.head.encode(actions)) * alive.unsqueeze(-1)

    def _view(self, inputs: Sequence[PolicyInput]) -> TeamView:
        alive = _tokens([x.alive for x in inputs])
        if self._places is None:
            return TeamView.of(alive)
        pairs = zip(self._policies, inputs, strict=True)
        flags = [nest(p.observation_space, iter(x.obs))[p.settings.neighbours] != 0 for p, x in pairs]
        return TeamView.of(alive, _tokens(flags).index_select(-1, self._places))


def _tokens(by_group: Sequence[Tensor]) -> Tensor:
    """Each group's (T, B, A, ...) as the team's (T * B, N, ...)."""
    return concatenate([*by_group], 2).flatten(0, 1)


def _require_neighbours(group: Group, agents: int) -> None:
    key, space = group.policy.settings.neighbours, group.observation_space
    found = space.spaces.get(key) if isinstance(space, spaces.Dict) else None
    if found is None or found.shape != (agents,):
        raise UsageError(
            f"neighbours = {key!r} needs a Dict observation whose {key!r} has a flag for each of the env's "
            f"{agents} agents, such as MultiBinary({agents}). Agent {group.agents[0]!r} has {found or space}."
        )


def joint_policies(groups: Sequence[Group], agents: Sequence[AgentID]) -> list[JointPolicy]:
    """For the groups of one learner, which have one team model or none."""
    if groups[0].team_model:
        return [JointPolicy(groups, 0, agents)]
    return [JointPolicy([group], index, agents) for index, group in enumerate(groups)]
