"""From the dicts of one plain PettingZoo env to a frame of one env."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium import Space
from gymnasium.vector.utils import create_empty_array

from marl_runtime.envs.contract import AgentID, EnvSpec, Frame
from marl_runtime.envs.entities import PaddedSequence, has_sets, with_room_for
from marl_runtime.envs.masks import declared_part, mask_parts, read_action_mask
from marl_runtime.envs.trees import Tree, leaves, nest
from marl_runtime.envs.values import Mismatch, as_numbers, layout, require, split
from marl_runtime.errors import UsageError, unknown_name
from marl_runtime.learners.team import Team

ByAgent = Mapping[AgentID, Any]


class PlainFrames:
    def __init__(
        self, team: Team, env_agents: Sequence[str], masked_agents: frozenset[str], any_length: bool = False
    ) -> None:
        """`masked_agents` had action masks in training. With `any_length`, sets have no limit."""
        groups = {agent: team.group_of(agent) for agent in team.agents}
        observation_spaces = {agent: group.observation_space for agent, group in groups.items()}
        action_spaces = {agent: group.action_space for agent, group in groups.items()}
        maskable = frozenset(agent for agent, space in action_spaces.items() if mask_parts(space))
        self.spec = EnvSpec(
            "the env", tuple(env_agents), observation_spaces, action_spaces, masked_agents=maskable
        )
        self._masked_in_training = masked_agents
        self._groups = [
            x for x in team.groups if any_length and has_sets(x.observation_space) and x.takes_any_length
        ]
        self._flexible = {agent for group in self._groups for agent in group.agents}

    def known(self, observations: ByAgent) -> dict[str, AgentID]:
        """The team's agents among the keys, by the text that a run folder knows them as."""
        known = {str(agent): agent for agent in observations if str(agent) in self.spec.action_spaces}
        if observations and not known:
            raise unknown_name("agent", next(iter(observations)), self.spec.action_spaces)
        return known

    def frame(self, agents: Sequence[AgentID], observations: ByAgent, infos: ByAgent | None) -> Frame:
        """Of `agents`, of whom those that have no observation are absent."""
        known, obs, masks = self.known(observations), dict[AgentID, Tree](), dict[AgentID, Any]()
        for agent in agents:
            space, mask = self.spec.observation_spaces[agent], None
            if agent in known:
                own = known[str(agent)]
                mask = self._mask(own, observations[own], infos)
                seen = declared_part(space, observations[own])
                space = with_room_for(space, seen) if agent in self._flexible else space
                obs[agent] = batch_of_one(f"The observation of agent {agent!r}", space, seen)
            else:
                obs[agent] = create_empty_array(space, 1)
            mask = np.ones(sum(mask_parts(self.spec.action_spaces[agent])), bool) if mask is None else mask
            masks[agent] = mask[None] if mask.size else None
        self._lengthen_alike(obs)
        present = {agent: np.array([agent in known]) for agent in agents}
        return Frame(obs, present, present, masks, None)

    def _lengthen_alike(self, obs: dict[AgentID, Tree]) -> None:
        """The agents of one policy are stacked, so their tables must be equally long."""
        for group in self._groups if len(obs) > 1 else ():
            if agents := [agent for agent in group.agents if agent in obs]:
                space = group.observation_space
                by_leaf = zip(*(leaves(space, obs[agent]) for agent in agents), strict=True)
                for agent, *own in zip(agents, *map(_equally_long, by_leaf), strict=True):
                    obs[agent] = nest(space, iter(own))

    def _mask(self, agent: AgentID, obs: Any, infos: ByAgent | None) -> np.ndarray | None:
        mask = read_action_mask(self.spec.action_spaces[str(agent)], obs, infos and infos.get(agent))
        if mask is None and infos is None and str(agent) in self._masked_in_training:
            raise UsageError(
                f"Agent {agent!r} was trained with action masks. Pass the infos too, as in act(obs, infos)."
            )
        return mask


def batch_of_one(what: str, space: Space, given: Any) -> Tree:
    path, arrays = "", []
    try:
        for path, leaf, value in split(space, given):
            array = (
                leaf.pad(value) if isinstance(leaf, PaddedSequence) else as_numbers(value, layout(leaf)[0])
            )
            require(np.isfinite(array), array, "finite numbers")
            arrays.append(array[None].astype(leaf.dtype))
            path = ""
    except Mismatch as error:
        raise UsageError(f"{what}: {error}{f' at {path}' if path else ''}.") from None
    return nest(space, iter(arrays))


def _equally_long(arrays: Sequence[np.ndarray]) -> list[np.ndarray]:
    """Only tables of entities can differ in shape, and a row of zeros holds no entity."""
    shape = np.max([array.shape for array in arrays], axis=0)
    return [np.pad(array, [(0, more) for more in shape - array.shape]) for array in arrays]
