"""`load_policy`: a saved team that plays one plain PettingZoo env."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from gymnasium import Space, spaces
from gymnasium.vector.utils import create_empty_array

from marl_runtime.envs.contract import AgentID, EnvSpec, Frame
from marl_runtime.envs.masks import declared_part, mask_parts, read_action_mask
from marl_runtime.envs.trees import Tree, leaf_spaces, leaves, nest
from marl_runtime.envs.validation import check_whole_number
from marl_runtime.envs.values import Mismatch, as_numbers, layout, require, split
from marl_runtime.errors import UsageError, unknown_name
from marl_runtime.learners.base import Context
from marl_runtime.learners.fixed import Player
from marl_runtime.learners.team import Team, make_player
from marl_runtime.references.holding import holding_code
from marl_runtime.runs.folder import RunFolder
from marl_runtime.runs.saved_team import env_agents, load_team, masked_agents


class PlayingTeam:
    """Keeps each agent's hidden state, which moves on whenever that agent is asked to act."""

    def __init__(
        self, team: Team, env_agents: Sequence[str], masked_agents: frozenset[str], seed: int | None
    ) -> None:
        """With no `seed`, sampled actions come from torch's global stream."""
        self.agents = team.agents
        self.greedy = team.is_greedy
        self._stream = None if seed is None else torch.Generator().manual_seed(seed).get_state()
        groups = {agent: team.group_of(agent) for agent in self.agents}
        observation_spaces = {agent: group.observation_space for agent, group in groups.items()}
        action_spaces = {agent: group.action_space for agent, group in groups.items()}
        maskable = frozenset(agent for agent, space in action_spaces.items() if mask_parts(space))
        self._spec = EnvSpec(
            "the env", tuple(env_agents), observation_spaces, action_spaces, masked_agents=maskable
        )
        self._masked_in_training = masked_agents
        # Agents that can act apart do, so that one's turn costs nothing for the others.
        casts = [x for x in team.linked() if x[0].team_model]
        casts += [[group.only([agent])] for agent, group in groups.items() if not group.team_model]
        players = [make_player(cast, Context(self._spec, 1)) for cast in casts]
        self._players: dict[AgentID, Player] = {agent: x for x in players for agent in x.agents}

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
        known = [agent for agent in observations if str(agent) in self._players]
        if observations and not known:
            raise unknown_name("agent", next(iter(observations)), self.agents)
        seen = {str(agent): self._read(agent, observations[agent], infos) for agent in known}
        batches: dict[AgentID, Tree] = {}
        with self._own_stream():
            for player in dict.fromkeys(self._players[name] for name in seen):
                batches |= player.act(self._frame(player.agents, seen))
        return {agent: _single(self._spec.action_spaces[str(agent)], batches[str(agent)]) for agent in known}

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

    def _frame(self, agents: Sequence[AgentID], seen: Mapping[str, tuple[Tree, np.ndarray]]) -> Frame:
        """Agents that act together, of whom those that were not `seen` are absent."""
        obs, masks, present = {}, {}, {agent: np.array([agent in seen]) for agent in agents}
        for agent in agents:
            if agent in seen:
                obs[agent], mask = seen[str(agent)]
            else:
                obs[agent] = create_empty_array(self._spec.observation_spaces[agent], 1)
                mask = np.ones(sum(mask_parts(self._spec.action_spaces[agent])), bool)
            masks[agent] = mask[None] if mask.size else None
        return Frame(obs, present, present, masks, None)

    def _read(self, agent: AgentID, obs: Any, infos: Mapping[AgentID, Any] | None) -> tuple[Tree, np.ndarray]:
        """The observation as a batch of one, and the action mask."""
        name = str(agent)
        space = self._spec.action_spaces[name]
        mask = read_action_mask(space, obs, infos and infos.get(agent))
        if mask is None and infos is None and name in self._masked_in_training:
            raise UsageError(
                f"Agent {agent!r} was trained with action masks. Pass the infos: act(obs, infos)."
            )
        mask = np.ones(sum(mask_parts(space)), bool) if mask is None else mask
        observed = self._spec.observation_spaces[name]
        return _batch_of_one(name, observed, declared_part(observed, obs)), mask


def _batch_of_one(agent: str, space: Space, obs: Any) -> Tree:
    try:
        arrays = [(as_numbers(value, layout(leaf)[0]), leaf.dtype) for _, leaf, value in split(space, obs)]
        for array, _ in arrays:
            require(np.isfinite(array), array, "finite numbers")
    except Mismatch as error:
        raise UsageError(f"The observation of agent {agent!r}: {error}.") from None
    return nest(space, (array[None].astype(dtype) for array, dtype in arrays))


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
