"""Rewards without units: centred and scaled so that the best policy stays the same.

Taking a constant off each reward would change a task whose length is up to the agents. So a constant is
taken off every *value* instead, the mean one: a transition with discount d gives up (1 - d) of it, and one
that ends the episode gives up all of it. That is reward shaping with a constant potential (Ng et al. 1999).
While all lives have been equally long, ends can tell nothing, and just the mean reward is removed.
"""

from typing import Any, NamedTuple

import numpy as np

from marl_runtime.compiled import compiled

# Sums for each pool. Each of the first, and of the extremes, is kept for both ways of centring.
_UNITS, _REWARDS, _COUNT, _SQUARES, _LARGEST, _LOWEST, _HIGHEST, _SIZE = 0, 2, 3, 4, 5, 6, 8, 10
_BY_STEP, _BY_VALUE = 0, 1
_MOST_DEVIATIONS = 10.0  # However rare a reward is, it is scaled to no more than this.
_ROUNDING = 1e-10
_NEVER = 2**62


class Scale(NamedTuple):
    """For each column, of the values of scaled rewards."""

    mean: np.ndarray
    """A value of 0 stands for this much real return, and each 1 for `std` more."""
    std: np.ndarray
    low: np.ndarray
    """The least that the rewards seen so far can add up to."""
    high: np.ndarray


@compiled
def _age(ages: np.ndarray, spans: np.ndarray, flags: np.ndarray) -> None:
    for t in range(flags.shape[1]):
        for env in range(len(ages)):
            for column in range(ages.shape[1]):
                age = ages[env, column] + flags[0, t, env, column]
                spans[2, column] = max(spans[2, column], age)
                for kind in range(2):
                    if flags[1 + kind, t, env, column] and age:
                        spans[kind, column] = min(spans[kind, column], age)
                        age = 0
                ages[env, column] = age


@compiled
def _centre(
    sums: np.ndarray, pools: np.ndarray, ways: np.ndarray, loss_mask: np.ndarray, terms: np.ndarray
) -> np.ndarray:
    """`terms` holds the rewards, and how much of the centre each gives up in either way."""
    centred = np.zeros(loss_mask.shape)
    for row in range(len(loss_mask)):
        for column in range(len(pools)):
            if loss_mask[row, column]:
                own, reward = sums[pools[column]], terms[0, row, column]
                own[_REWARDS] += reward
                for way in range(2):
                    units = terms[1 + way, row, column]
                    own[_UNITS + way] += units
                    if units or reward:
                        own[_LOWEST + way] = min(own[_LOWEST + way], reward / units)
                        own[_HIGHEST + way] = max(own[_HIGHEST + way], reward / units)
    for row in range(len(loss_mask)):
        for column in range(len(pools)):
            if loss_mask[row, column]:
                own, way, reward = sums[pools[column]], ways[column], terms[0, row, column]
                if own[_UNITS + way]:
                    reward -= own[_REWARDS] / own[_UNITS + way] * terms[1 + way, row, column]
                if abs(reward) > _ROUNDING * abs(terms[0, row, column]):
                    centred[row, column] = reward
                    own[_SQUARES] += reward * reward
                    own[_LARGEST] = max(own[_LARGEST], abs(reward))
                own[_COUNT] += 1
    return centred


class RewardScaler:
    """`pools` numbers each column's statistics. Agents that a network cannot tell apart must share them."""

    def __init__(self, pools: np.ndarray, num_envs: int, gamma: float, normalize: bool) -> None:
        self._pools, self._gamma, self._normalize = pools, gamma, normalize
        self._sums = np.zeros((pools.max() + 1, _SIZE))
        self._sums[:, _LOWEST:_HIGHEST], self._sums[:, _HIGHEST:] = np.inf, -np.inf
        self._ages = np.zeros((num_envs, len(pools)), np.int64)
        # The youngest termination, the youngest truncation, and the greatest age of each column.
        self._spans = np.array([[_NEVER], [_NEVER], [0]]).repeat(len(pools), 1)

    def forget(self) -> None:
        self._ages[:] = 0

    def age(self, lived: np.ndarray, terminated: np.ndarray, truncated: np.ndarray) -> None:
        """Follow the lengths of lives through some steps. All are bool (T, E, C)."""
        _age(self._ages, self._spans, np.array([lived, terminated, truncated]))

    def __call__(
        self,
        rewards: np.ndarray,
        steps: np.ndarray,
        discounts: np.ndarray,
        loss_mask: np.ndarray,
        limits_end: np.ndarray,
    ) -> tuple[np.ndarray, Scale]:
        """Add transitions (..., C) to the statistics, and scale their rewards.

        `steps` is what a reward would be if every step paid 1. `discounts` is 0 at an end. `limits_end` says
        for each column whether truncation is one.
        """
        columns = len(self._pools)
        youngest = np.minimum(self._spans[0], np.where(limits_end, self._spans[1], _NEVER))
        varied = np.bincount(self._pools, (youngest < self._spans[2]) | (not self._normalize))
        ways = np.where(varied[self._pools], _BY_VALUE, _BY_STEP)
        terms = np.array([rewards, steps, 1 - discounts], np.float64).reshape(3, -1, columns)
        centred = _centre(
            self._sums, self._pools, ways, np.ascontiguousarray(loss_mask).reshape(-1, columns), terms
        )

        sums, own = self._sums[self._pools].T, np.arange(columns)
        low, high = sums[_LOWEST + ways, own], sums[_HIGHEST + ways, own]
        # Undiscounted rewards of one sign bound nothing on the other side until an end has been seen.
        low, high = np.where(low == np.inf, -np.inf, low), np.where(high == -np.inf, np.inf, high)
        if not self._normalize:
            return rewards.astype(np.float32), Scale(np.zeros(columns), np.ones(columns), low, high)
        std = np.maximum(
            np.sqrt(sums[_SQUARES] / np.maximum(sums[_COUNT], 1)), sums[_LARGEST] / _MOST_DEVIATIONS
        )
        centres, gain = _ratio(sums[_REWARDS], sums[_UNITS:_REWARDS]), _ratio(np.ones(columns), std)
        reach = gain / np.where(ways == _BY_STEP, max(1 - self._gamma, _ROUNDING), 1)
        low, high = (np.where(gain > 0, bound - centres[ways, own], 0) * reach for bound in (low, high))
        return (centred * gain).astype(np.float32).reshape(rewards.shape), Scale(
            centres[_BY_VALUE], std, low, high
        )

    def take_statistics(self, other: "RewardScaler") -> bool:
        """Go on from the scale of another run's rewards. False if that run pooled its columns otherwise."""
        if self._normalize and np.array_equal(self._pools, other._pools):
            self._sums[:], self._spans[:] = other._sums, other._spans
            return True
        return not self._normalize

    def state_dict(self) -> list[np.ndarray]:
        return [self._sums, self._ages, self._spans]

    def load_state_dict(self, state: list[Any]) -> None:
        self._sums[:], self._ages[:], self._spans[:] = state


def _ratio(above: np.ndarray, below: np.ndarray) -> np.ndarray:
    """0 where there is nothing to divide by."""
    return np.divide(above, below, out=np.zeros(below.shape), where=below != 0)
