"""Plays a team for a fixed set of episodes, on random streams of its own."""

import logging
from dataclasses import dataclass

import numpy as np
import torch

from marl_runtime.envs.contract import AgentID, VectorEnv
from marl_runtime.envs.wrappers import EpisodeStatistics
from marl_runtime.learners.base import Context
from marl_runtime.training.metrics import Record, return_metrics
from marl_runtime.training.runner import advance, start
from marl_runtime.training.streams import own_streams
from marl_runtime.training.team import Team

_SEED_OFFSET = 2**63  # Above every training seed.
_CPU = torch.device("cpu")
LONGEST_EPISODE = 10_000
"""Where an env states no time limit, an episode is cut here: a greedy policy may never end it."""


@dataclass(frozen=True)
class Evaluation:
    agents: tuple[AgentID, ...]
    returns: np.ndarray
    """(episodes, agents)."""
    lengths: np.ndarray

    def metrics(self) -> Record:
        return return_metrics(self.agents, self.returns.mean(0), float(self.lengths.mean()), "eval/")


def evaluation_envs(episodes: int, compiled: bool) -> int:
    """How many envs to play on. It decides which episodes are played, so all evaluations use this."""
    return min(episodes, 500 if compiled else 10)


def evaluate(
    team: Team,
    env: VectorEnv,
    episodes: int,
    *,
    greedy: bool = True,
    seed: int = 0,
    device: torch.device = _CPU,
) -> Evaluation:
    """Each env plays a set number of episodes; taking the first to finish would favour short ones."""
    spec, counted = env.spec, EpisodeStatistics(env, keep=0)
    players = team.players(Context(spec, env.num_envs, device=device), greedy)
    returns, lengths = np.zeros((episodes, len(spec.agents))), np.zeros(episodes)
    rows = np.arange(env.num_envs)  # The episode that each env is playing.
    # A turn-based env's limit counts rounds, and a step is one move.
    limit, waited = max((spec.max_steps or 0) * len(spec.agents), LONGEST_EPISODE), 0
    with own_streams(_SEED_OFFSET + seed, device) as env_seed:
        start(counted, players, env_seed)
        while rows.min() < episodes:
            advance(counted, players)
            finished, waited = counted.finished, waited + 1
            if finished is None and waited >= limit:
                logging.getLogger("marl_runtime").warning("Evaluation cut episodes off at %d steps.", waited)
                finished, env_seed = counted.finish(np.arange(env.num_envs)), env_seed + 1
                start(counted, players, env_seed)
            if finished is not None and (wanted := rows[finished.envs] < episodes).any():
                filled, waited = rows[finished.envs[wanted]], 0
                returns[filled], lengths[filled] = finished.returns[wanted], finished.steps[wanted]
                rows[finished.envs] += env.num_envs
    return Evaluation(spec.agents, returns, lengths)
