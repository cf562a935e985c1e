"""`load_policy`: a saved team that plays one plain PettingZoo env."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from gymnasium import Space, spaces

from marl_runtime.envs.contract import AgentID, Frame
from marl_runtime.envs.trees import Tree, leaf_spaces, leaves, nest
from marl_runtime.envs.validation import check_whole_number
from marl_runtime.errors import unknown_name
from marl_runtime.learners.base import Context
from marl_runtime.learners.fixed import Player, PolicyPlayer
from marl_runtime.learners.group import Group
from marl_runtime.learners.team import Team, make_player
from marl_runtime.references.holding import holding_code
from marl_runtime.runs.folder import RunFolder
from marl_runtime.runs.saved_team import env_agents, load_team, masked_agents
from marl_runtime.training.newcomers import kin_of, tells_apart
from marl_runtime.training.plain_frames import PlainFrames


class PlayingTeam:
    """Keeps each agent's hidden state, which moves on whenever that agent is asked to act."""

    def __init__(
        self, team: Team, env_agents: Sequence[str], masked_agents: frozenset[str], seed: int | None
    ) -> None:
        """With no `seed`, sampled actions come from torch's global stream."""
        self.greedy = team.is_greedy
        self._stream = None if seed is None else torch.Generator().manual_seed(seed).get_state()
        self._env_agents, self._masked_agents = list(env_agents), set(masked_agents)
        self._players: dict[AgentID, Player] = {}
        self._seat(team)

    def reset(self, agent: AgentID | None = None) -> None:
        """Forget the episode: call it after the env's `reset`, or for one agent when that one ends."""
        if agent is not None and str(agent) not in self._players:
            raise unknown_name("agent", agent, self.agents)
        for name in self.agents if agent is None else [str(agent)]:
            self._players[name].forget_agent(name)

    def act(
        self, observations: Mapping[AgentID, Any], infos: Mapping[AgentID, Any] | None = None
    ) -> dict[AgentID, Any]:
        """An action for each agent in `observations`. `infos` is needed only if it holds the action masks."""
        self._admit(observations)
        known, batches = self._frames.known(observations), dict[AgentID, Tree]()
        with self._own_stream():
            for player, frame in self._by_player(observations, infos):
                batches |= player.act(frame)
        action_spaces = self._frames.spec.action_spaces
        return {agent: _single(action_spaces[name], batches[name]) for name, agent in known.items()}

    def action_probabilities(
        self, observations: Mapping[AgentID, Any], infos: Mapping[AgentID, Any] | None = None
    ) -> dict[AgentID, Any]:
        """For each agent with a network: its choices' probabilities, or the "mean" and "std" of a Box.

        They are those of the next `act`. No hidden state moves on.
        """
        self._admit(observations)
        found: dict[AgentID, Any] = {}
        for player, frame in self._by_player(observations, infos):
            if isinstance(player, PolicyPlayer):
                found |= player.distributions(frame)
        return {agent: found[x] for x, agent in self._frames.known(observations).items() if x in found}

    def module(self, agent: AgentID) -> torch.nn.Module:
        """The agent's policy network. Agents that share a policy get the same one."""
        if str(agent) not in self._players:
            raise unknown_name("agent", agent, self.agents)
        return self._team.group_of(str(agent)).policy

    def _seat(self, team: Team) -> None:
        """Make players for the agents that have none."""
        self._team, self.agents = team, team.agents
        self._frames = PlainFrames(team, self._env_agents, frozenset(self._masked_agents), any_length=True)
        # Agents that can act apart do, so that one's turn costs nothing for the others.
        casts = [x for x in team.linked() if x[0].team_model]
        casts += [
            [group.only([agent])] for group in team.groups if not group.team_model for agent in group.agents
        ]
        for cast in casts:
            if any(agent not in self._players for group in cast for agent in group.agents):
                player = make_player(cast, Context(self._frames.spec, 1))
                self._players |= dict.fromkeys(player.agents, player)

    def _admit(self, observations: Mapping[AgentID, Any]) -> None:
        """An agent that the run did not have takes its namesakes' policy, unless that tells them apart."""
        team = self._team
        for name in (name for name in map(str, observations) if name not in self._players):
            kin = kin_of(name, team)
            if len(kin) == 1 and not tells_apart(group := kin[0]) and not _has_neighbours(group):
                like = group.agents[0]
                grown = replace(group.only([*group.agents, like]), agents=(*group.agents, name))
                team = Team([grown if each is group else each for each in team.groups])
                self._env_agents.append(name)
                self._masked_agents |= {name} if like in self._masked_agents else set()
        if team is not self._team:
            self._seat(team)

    def _by_player(
        self, observations: Mapping[AgentID, Any], infos: Mapping[AgentID, Any] | None
    ) -> list[tuple[Player, Frame]]:
        known, frames = self._frames.known(observations), []
        for player in dict.fromkeys(self._players[name] for name in known):
            own = {
                known[name]: observations[known[name]] for name in map(str, player.agents) if name in known
            }
            frames.append((player, self._frames.frame(player.agents, own, infos)))
        return frames

    @contextmanager
    def _own_stream(self) -> Iterator[None]:
        if self._stream is None:
            yield
            return
        callers = torch.get_rng_state()
        torch.set_rng_state(self._stream)
        try:
            yield
        finally:
            self._stream = torch.get_rng_state()
            torch.set_rng_state(callers)


def _has_neighbours(group: Group) -> bool:
    """Their flags are as many as the agents were."""
    return group.has_policy and bool(group.policy.settings.neighbours)


def _single(space: Space, batch: Tree) -> Any:
    rows = zip(leaf_spaces(space), leaves(space, batch), strict=True)
    return nest(
        space,
        (int(x[0]) if isinstance(leaf, spaces.Discrete) else np.array(x[0], leaf.dtype) for leaf, x in rows),
    )


def load_policy(
    run: str | os.PathLike[str],
    which: str = "last",
    *,
    greedy: bool | None = None,
    seed: int | None = None,
    trust: bool = False,
) -> PlayingTeam:
    """The team of a run folder.

    Args:
        run: The run folder.
        which: The "last" or the "best" policy.
        greedy: Take the best actions, or sample them. By default the team plays as the run evaluated it.
        seed: Of the team's own random stream; 0 by default. With `greedy=False` and no seed, the team draws
            from torch's global stream instead.
        trust: Open a run that names code, although this user did not train it.
    """
    if seed is not None or greedy is not False:
        seed = check_whole_number("seed", seed or 0, 0, 2**63)
    with holding_code():
        team = load_team(run, which, trust=trust).acting(greedy)
        return PlayingTeam(team, env_agents(folder := RunFolder(run)), masked_agents(folder), seed)
