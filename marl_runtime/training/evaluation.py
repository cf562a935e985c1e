"""Plays a team for a fixed set of episodes, on random streams of its own."""

import logging
from dataclasses import dataclass, field
from typing import Self

import numpy as np
import torch

from marl_runtime.config.layers import RunSettings
from marl_runtime.config.plan import make_env
from marl_runtime.envs.contract import AgentID, VectorEnv
from marl_runtime.envs.info_metrics import InfoValues, LastInfos, info_means
from marl_runtime.envs.wrappers import EpisodeStatistics
from marl_runtime.learners.base import Context
from marl_runtime.learners.team import Team
from marl_runtime.runs.metrics import Record, return_metrics
from marl_runtime.training.key_order import in_key_order
from marl_runtime.training.runner import advance, start
from marl_runtime.training.streams import own_streams

_SEED_OFFSET = 2**63  # Above every training seed.
CHOOSING_SEED = 2**127
"""For the episodes that decide how a team plays. It is above the seed of any that are reported."""
_CPU = torch.device("cpu")
LONGEST_EPISODE = 10_000
"""Where an env states no time limit, an episode is cut here: a greedy policy may never end it."""


@dataclass(frozen=True)
class Evaluation:
    agents: tuple[AgentID, ...]
    returns: np.ndarray
    """(episodes, agents)."""
    lengths: np.ndarray
    infos: InfoValues = field(default_factory=dict)

    def metrics(self, prefix: str = "eval/") -> Record:
        returns = return_metrics(self.agents, self.returns.mean(0), float(self.lengths.mean()), prefix)
        return returns | info_means(self.infos, prefix)

    def less(self, other: "Evaluation") -> "Evaluation":
        """The differences, episode by episode."""
        infos = {name: each - other.infos[name] for name, each in self.infos.items() if name in other.infos}
        return Evaluation(self.agents, self.returns - other.returns, self.lengths - other.lengths, infos)


class EvaluationEnvs:
    """The envs of a run's evaluations. Their number decides which episodes are played."""

    def __init__(
        self, settings: RunSettings, episodes: int, compiled: bool, device: torch.device = _CPU
    ) -> None:
        self.copies = min(episodes, 500 if compiled else 10)
        self._settings, self._device = settings.for_evaluation(), device
        self._env: VectorEnv | None = None

    def play(self, team: Team, episodes: int, seed: int, cut: int | None) -> Evaluation:
        self._env = self._env or make_env(self._settings, self.copies)
        played = evaluate(team, self._env, episodes, seed=seed, device=self._device, cut=cut)
        if self._env.carries_state:  # Or a curriculum would move on from play to play.
            self.close()
        return played

    def close(self) -> None:
        if self._env is not None:
            self._env.close()
        self._env = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


def evaluate(
    team: Team,
    env: VectorEnv,
    episodes: int,
    *,
    greedy: bool | None = None,
    seed: int = 0,
    device: torch.device = _CPU,
    cut: int | None = None,
) -> Evaluation:
    """Each env plays a set number of episodes; taking the first to finish would favour short ones.

    By default each group acts in its own way. `cut` is the length of an episode, for an env that never ends.
    """
    env = in_key_order(env, {agent: group for group in team.groups for agent in group.agents})
    spec, statistics = env.spec, EpisodeStatistics(env, keep=0)
    players = team.acting(greedy).players(Context(spec, env.num_envs, device=device))
    returns, lengths = np.zeros((episodes, len(spec.agents))), np.zeros(episodes)
    last_infos, infos = LastInfos(spec, env.num_envs), InfoValues()
    rows = np.arange(env.num_envs)  # The episode that each env is playing.
    # A turn-based env's limit counts rounds, and a step is one move.
    limit, waited = cut or max((spec.max_steps or 0) * len(spec.agents), LONGEST_EPISODE), 0
    with own_streams(_SEED_OFFSET + seed, device) as env_seed:
        start(statistics, players, env_seed)
        while rows.min() < episodes:
            step = advance(statistics, players)
            finished, reported, waited = statistics.finished, last_infos.add(step), waited + 1
            if finished is None and waited >= limit:
                if not cut and seed < CHOOSING_SEED:
                    logging.getLogger("marl_runtime").warning(
                        "Evaluation cut episodes off at %d steps.", waited
                    )
                finished, env_seed = statistics.finish(np.arange(env.num_envs)), env_seed + 1
                reported = last_infos.cut_off(step)
                start(statistics, players, env_seed)
            if finished is not None and (wanted := rows[finished.envs] < episodes).any():
                filled, waited = rows[finished.envs[wanted]], 0
                returns[filled], lengths[filled] = finished.returns[wanted], finished.steps[wanted]
                for name, values in reported.items():
                    if name not in infos:
                        infos[name] = np.full(episodes, np.nan)
                    infos[name][filled] = values[wanted]
                rows[finished.envs] += env.num_envs
    return Evaluation(spec.agents, returns, lengths, infos)
