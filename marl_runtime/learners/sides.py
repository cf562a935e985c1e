"""Whether agents are opposed, judged by their returns. Nothing here imports torch.

A mixer fits its agents' mean reward. If one side's gain is another's loss, that mean teaches nothing.
"""

import logging
from collections.abc import Sequence
from typing import Any

import numpy as np

from marl_runtime.buffers.columns import by_column, observed_numbers
from marl_runtime.envs.contract import AgentID, Step, VectorEnv
from marl_runtime.envs.sampling import sample_actions
from marl_runtime.envs.wording import name_agents

_LONGEST_STRETCH = 250  # A longer episode counts as several.
_LEAST_SAMPLES, _ENOUGH_SAMPLES = 10, 100  # Of episodes in which somebody was paid.
_MOST_SAMPLES = 1000
_MOST_PROBE_STEPS, _MOST_PROBE_NUMBERS = 3000, 30_000_000
_SAME_SIDE = 0.9  # The least correlation of two agents' returns.
# The variance of the sum of the sides' returns, as a share of what it would be if they were independent.
_CANCELS, MOSTLY_CANCELS = 0.05, 0.25


def _paid_alike(returns: np.ndarray) -> tuple[list[list[int]], np.ndarray]:
    """The agents whose returns move together, without those whose never vary; and the centred returns."""
    centred = returns - returns[0]
    centred = centred - centred.mean(0)
    sizes = np.linalg.norm(centred, axis=0)
    sides, left = [], np.flatnonzero(sizes)
    while len(left):
        alike = centred[:, left[0]] @ centred[:, left] >= _SAME_SIDE * sizes[left[0]] * sizes[left]
        sides.append(left[alike].tolist())
        left = left[~alike]
    return sides, centred


def is_cooperative(returns: np.ndarray) -> bool:
    """Whether returns, (samples, N), show all the agents to be on one side."""
    return bool(returns.any()) and list(map(len, _paid_alike(returns)[0])) == [returns.shape[1]]


def opposed_sides(returns: np.ndarray, share: float) -> list[list[int]]:
    """From returns (samples, N): the agents of each side, if the sides' returns cancel down to `share`."""
    if returns.any(-1).sum() < _LEAST_SAMPLES:
        return []
    sides, centred = _paid_alike(returns)
    if len(sides) < 2:
        return []
    for pooled in (np.sum, np.mean):  # A side may split its winnings, or each of it may be paid them whole.
        by_side = np.array([pooled(centred[:, side], axis=1) for side in sides])
        if by_side.sum(0).var() <= share * by_side.var(1).sum():
            return sides
    return []


class SideWatch:
    """Collects the returns of some agents in their first episodes."""

    def __init__(self, agents: Sequence[AgentID], num_envs: int) -> None:
        self._agents, self._steps = agents, np.zeros(num_envs, np.int64)
        self._open, self.returns = np.zeros((num_envs, len(agents))), np.zeros((0, len(agents)))

    @property
    def is_full(self) -> bool:
        return len(self.returns) >= _MOST_SAMPLES or bool(self.returns.any(-1).sum() >= _ENOUGH_SAMPLES)

    def observe(self, step: Step) -> None:
        self._open += by_column(step.rewards, self._agents)
        self._steps += 1
        if (done := step.ended | (self._steps == _LONGEST_STRETCH)).any():
            self.returns = np.concatenate([self.returns, self._open[done]])
            self._open[done] = self._steps[done] = 0

    def warn_if_opposed(self, step: Step) -> None:
        """For a mixer in training, whose agents were put in one team or were not found out beforehand."""
        if self.is_full or len(self._agents) == 1:
            return
        self.observe(step)
        if self.is_full and (sides := opposed_sides(self.returns, MOSTLY_CANCELS)):
            logging.getLogger("marl_runtime").warning(
                "What %s gain, %s lose, but one mixer trains them all on their mean reward. If they are "
                "opponents, give each side its own `team` name.",
                name_agents([self._agents[index] for index in sides[0]]),
                name_agents([self._agents[index] for side in sides[1:] for index in side]),
            )

    def state_dict(self) -> list[np.ndarray]:
        return [self._open, self._steps, self.returns]

    def load_state_dict(self, state: list[Any]) -> None:
        self._open[:], self._steps[:], self.returns = state[0], state[1], state[2].copy()


def find_sides(env: VectorEnv, agents: Sequence[AgentID]) -> list[list[AgentID]]:
    """The opposed sides among `agents`, as random play on fixed seeds shows them. Empty if there are none."""
    sides = opposed_sides(random_returns(env, agents), _CANCELS)
    return [[agents[index] for index in side] for side in sides]


def random_returns(env: VectorEnv, agents: Sequence[AgentID]) -> np.ndarray:
    """(samples, agents), of random play on fixed seeds."""
    watch, rng = SideWatch(agents, env.num_envs), np.random.default_rng(0)
    env.reset(0)
    for steps in range(min(_MOST_PROBE_STEPS, _MOST_PROBE_NUMBERS // observed_numbers(env.spec))):
        watch.observe(env.step(sample_actions(env, rng)))
        returns = watch.returns
        paid_alike = returns.any() and (returns == returns[:, :1]).all()
        if watch.is_full or (paid_alike and steps >= _LONGEST_STRETCH):
            break
    return watch.returns
