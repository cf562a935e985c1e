"""Self-play: in some episodes, past policies take the seats of one side's opponents.

It is a wrapper, so it serves any learner. To the learners, an agent whose seat is taken is absent for that
whole episode: it does not act, is not paid and does not end. So they have nothing of it to train on.
"""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any, TypeAlias

import numpy as np
import torch

from marl_runtime.config.plan import Plan
from marl_runtime.config.sides import learning_sides
from marl_runtime.envs.contract import AgentID, Flags, Frame, Infos, Step
from marl_runtime.envs.trees import Tree, map_tree
from marl_runtime.envs.wrappers.base import VectorWrapper, where_rows
from marl_runtime.envs.wrappers.rewards import EpisodeStatistics, Finished
from marl_runtime.learners.base import Context, Learner
from marl_runtime.learners.team import Team
from marl_runtime.training.competition.pool import Pool

Match: TypeAlias = tuple[str, int]
"""The side that learns, and the step of the snapshot that it meets."""

_LEAST_EPISODES_PER_MATCH = 20
_REMEMBERED_EPISODES = 100


def chances(returns: np.ndarray) -> np.ndarray:
    """Of meeting each snapshot, from a side's mean return against it: 1/k for the kth hardest, scaled.

    Ranks need no notion of a win, and no units. NaN stands for one that was never met, which comes first.
    """
    newest_first = -np.arange(len(returns))
    ranks = np.lexsort((newest_first, np.nan_to_num(returns, nan=-np.inf))).argsort()
    return 1 / (1 + ranks) / (1 / (1 + ranks)).sum()


class SelfPlay(VectorWrapper):
    """One match at a time is offered to new episodes, so a step runs one or two past teams, and not all."""

    env: EpisodeStatistics
    played: Step
    """The latest step as it was, with nobody hidden."""

    def __init__(self, env: EpisodeStatistics, plan: Plan, team: Team, device: torch.device) -> None:
        super().__init__(env)
        self._settings, self._context = plan.run, Context(env.spec, env.num_envs, device=device)
        sides = learning_sides(plan.sides, plan.agents)
        self._columns = {name: list(map(env.spec.agents.index, side)) for name, side in sides.items()}
        self._opponents = {name: [a for x in sides if x != name for a in sides[x]] for name in sides}
        # A team's reward is worked out from what its agents are paid, whether or not they are present.
        self._always_paid = {agent for agent, own in plan.agents.items() if own.common_reward}
        self.pool = Pool(team, plan.run.pool_size, device)
        self._players: dict[Match, list[Learner]] = {}
        self._envs: dict[Match, np.ndarray] = {}
        """Bool (E,): where each match is being played."""
        self._records: dict[Match, tuple[int, float]] = {}
        """How many episodes a match has had, and the side's mean return in the later ones."""
        self._offered: Match | None = None
        self._steps = self._episodes_left = 0
        self._present: Flags = {}

    def reset(
        self, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[dict[AgentID, Tree], Infos]:
        found = self.env.reset(seed, options)
        self._envs = {}
        self._follow_env()
        return found

    def snapshot(self) -> dict[str, Any]:
        return self.env.snapshot()

    def restore(self, snapshot: dict[str, Any]) -> bool:
        """It comes after `load_state_dict`."""
        if not (replayed := self.env.restore(snapshot)):
            self._envs = {}
        self._follow_env()
        return replayed

    def _follow_env(self) -> None:
        """Show the env's frame to the learners, without the agents whose seats are taken."""
        self._present = {}
        for (side, _), envs in self._envs.items():
            for agent in self._opponents[side]:
                self._present[agent] = self._present.get(agent, True) & ~envs
        self.frame = self._shown(self.env.frame)

    def _step(self, actions: Mapping[AgentID, Tree]) -> Step:
        self.played = step = self.env.step(self._with_past_actions(actions))
        for match in self._envs:
            for player in self._players[match]:
                player.observe(step)
        rewards = self._hidden(step.rewards) | {agent: step.rewards[agent] for agent in self._always_paid}
        ends = self._hidden(step.terminations), self._hidden(step.truncations)
        self.frame = reached = self._shown(step.reached)
        self._steps += self.num_envs
        if self._steps % int(self._settings.snapshot_interval) < self.num_envs:
            self._take_snapshot()
        if finished := self.env.finished:
            self._record(finished)
            self._fill_seats(finished.envs)
        if step.current is not step.reached:
            self._follow_env()
        return Step(reached, self.frame, rewards, *ends, step.infos, step.ended)

    def _with_past_actions(self, actions: Mapping[AgentID, Tree]) -> dict[AgentID, Tree]:
        actions, frame = dict(actions), self.env.frame
        for match, envs in self._envs.items():
            if any((frame.acting[agent] & envs).any() for agent in self._opponents[match[0]]):
                for player in self._players[match]:
                    for agent, past in player.act(frame).items():
                        actions[agent] = map_tree(partial(where_rows, envs), past, actions[agent])
        return actions

    def _hidden(self, by_agent: Flags) -> Flags:
        return by_agent | {agent: by_agent[agent] * present for agent, present in self._present.items()}

    def _shown(self, frame: Frame) -> Frame:
        """The observations stay, since the other sides' central critics read them."""
        return replace(frame, alive=self._hidden(frame.alive), acting=self._hidden(frame.acting))

    def _take_snapshot(self) -> None:
        self.pool.add(self._steps, False, [step for _, step in filter(None, (*self._envs, self._offered))])
        self._players = {match: x for match, x in self._players.items() if match[1] in self.pool.snapshots}
        self._records = {match: x for match, x in self._records.items() if match[1] in self.pool.snapshots}

    def _record(self, finished: Finished) -> None:
        for match, envs in list(self._envs.items()):
            if len(returns := finished.returns[envs[finished.envs]]):
                count, mean = self._records.get(match, (0, 0.0))
                count += len(returns)
                weight = min(len(returns) / min(count, _REMEMBERED_EPISODES), 1)
                found = float(returns[:, self._columns[match[0]]].mean())
                self._records[match] = count, mean + weight * (found - mean)
                envs[finished.envs] = False
                if not envs.any():
                    del self._envs[match]

    def _fill_seats(self, beginning: np.ndarray) -> None:
        share = self._settings.past_share
        if not self.pool.snapshots or not len(envs := beginning[torch.rand(len(beginning)).numpy() < share]):
            return
        if self._offered is None or self._episodes_left <= 0:
            self._offered = self._next_match()
            self._episodes_left = max(round(2 * share * self.num_envs), _LEAST_EPISODES_PER_MATCH)
        self._episodes_left -= len(envs)
        if self._offered not in self._envs:
            self._open(self._offered)
        self._envs[self._offered][envs] = True

    def _next_match(self) -> Match:
        """The sides take turns."""
        sides, steps = list(self._opponents), list(self.pool.snapshots)
        side = sides[(sides.index(self._offered[0]) + 1) % len(sides) if self._offered else 0]
        returns = np.array([self._records.get((side, step), (0, np.nan))[1] for step in steps])
        return side, steps[int(torch.multinomial(torch.from_numpy(chances(returns)), 1))]

    def _open(self, match: Match) -> None:
        """Its players follow all envs, so their hidden states are clear whenever they get a seat."""
        side, step = match
        if match not in self._players:
            self._players[match] = (
                self.pool.snapshots[step].only(self._opponents[side]).players(self._context)
            )
        for player in self._players[match]:
            player.forget()
        self._envs[match] = np.zeros(self.num_envs, bool)

    def state_dict(self) -> dict[str, Any]:
        states = {match: [player.state_dict() for player in self._players[match]] for match in self._envs}
        return {
            "pool": self.pool.state_dict(),
            "matches": [(match, envs, states[match]) for match, envs in self._envs.items()],
            "records": list(self._records.items()),
            "counters": (self._offered, self._steps, self._episodes_left),
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.pool.load_state_dict(state["pool"])
        self._records = dict(state["records"])
        self._offered, self._steps, self._episodes_left = state["counters"]
        for match, envs, states in state["matches"]:
            self._open(match)
            self._envs[match][:] = envs
            for player, saved in zip(self._players[match], states, strict=True):
                player.load_state_dict(saved)
