"""Wins, and Elo ratings that need no symmetry between the sides.

Two policies of one side are compared as in duplicate bridge: by their returns against the same opponents.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from marl_runtime.training.evaluation import Evaluation

_ELO_SCALE = 400
_SEARCHED = np.arange(-1500.0, 1501, 5)  # Around the mean rating of the rivals.


class Comparison(NamedTuple):
    rating: float
    """The rival's."""
    score: float
    games: float


def side_returns(played: Evaluation, sides: Mapping[str, Sequence[object]]) -> dict[str, np.ndarray]:
    """The mean return of each side's agents, (episodes,)."""
    columns = {str(agent): column for column, agent in enumerate(played.agents)}
    return {name: played.returns[:, [columns[str(x)] for x in side]].mean(1) for name, side in sides.items()}


def outcome_rates(returns: Mapping[str, np.ndarray], side: str) -> dict[str, float]:
    """A side wins an episode in which it earns more than any other side, and draws one that it ties for."""
    own, best = returns[side], np.max([each for name, each in returns.items() if name != side], 0)
    draws = np.isclose(own, best, rtol=1e-6, atol=0)
    outcomes = {"win_rate": (own > best) & ~draws, "draw_rate": draws, "loss_rate": (own < best) & ~draws}
    return {name: float(episodes.mean()) for name, episodes in outcomes.items()}


def compare(returns: np.ndarray, rivals_returns: np.ndarray, rivals_rating: float) -> Comparison:
    """The score is the chance that an episode of `returns` beats one of the rival's. A tie counts half."""
    ordered = np.sort(rivals_returns)
    beaten = np.mean([np.searchsorted(ordered, returns, "left"), np.searchsorted(ordered, returns, "right")])
    games = 2 / (1 / len(returns) + 1 / len(ordered))
    return Comparison(rivals_rating, float(beaten) / len(ordered), games)


def performance_rating(comparisons: Sequence[Comparison]) -> float:
    """The rating whose expected score is the one achieved. One more draw with each rival keeps it finite."""
    ratings, scores, games = np.array(comparisons).T
    tried = ratings.mean() + _SEARCHED
    expected = (games + 1) @ (1 / (1 + 10 ** ((ratings[:, None] - tried) / _ELO_SCALE)))
    return float(np.interp((games * scores + 0.5).sum(), expected, tried))
