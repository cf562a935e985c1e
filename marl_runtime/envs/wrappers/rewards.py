"""Wrappers that change or add up rewards."""

from collections import deque
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces

from marl_runtime.envs.contract import AgentID, Frame, Step, VectorEnv
from marl_runtime.envs.trees import Tree
from marl_runtime.envs.wrappers.base import Agents, VectorWrapper

_REWARD = spaces.Box(-np.inf, np.inf, (), np.float32)


class TransformReward(VectorWrapper):
    """`function` maps one agent's rewards (E,) to new ones. An absent agent that is not paid keeps its 0."""

    def __init__(
        self, env: VectorEnv, function: Callable[[np.ndarray], Any], *, agents: Agents = None
    ) -> None:
        super().__init__(env, agents)
        self._function = function

    def _step(self, actions: Mapping[AgentID, Tree]) -> Step:
        step = self.env.step(actions)
        rewards = dict(step.rewards)
        for agent in self.agents:
            paid = step.reached.alive[agent] | (rewards[agent] != 0)
            result = self._function(rewards[agent])
            rewards[agent] = self._checked("reward", agent, _REWARD, result, paid)
        return replace(step, rewards=rewards)


@dataclass(frozen=True)
class Episode:
    """One finished episode of one env."""

    env: int
    steps: int
    returns: dict[AgentID, float]
    lengths: dict[AgentID, int]
    """The steps that each agent began alive."""


class Finished(NamedTuple):
    """The K episodes that one step ended, as arrays."""

    envs: np.ndarray
    steps: np.ndarray
    returns: np.ndarray
    """(K, agents), like `lengths`."""
    lengths: np.ndarray


class EpisodeStatistics(VectorWrapper):
    """Keeps the last `keep` finished episodes in `episodes`, and the last step's in `finished`."""

    def __init__(self, env: VectorEnv, *, keep: int | None = 100, agents: Agents = None) -> None:
        super().__init__(env, agents)
        self.episodes: deque[Episode] = deque(maxlen=keep)
        self.finished: Finished | None = None

    def finish(self, envs: np.ndarray) -> Finished:
        """Count the open episodes of `envs` as finished."""
        finished = Finished(envs, self._steps[envs], self._returns[:, envs].T, self._lengths[:, envs].T)
        self._returns[:, envs] = self._lengths[:, envs] = self._steps[envs] = 0
        if self.episodes.maxlen != 0:
            for env, steps, *by_agent in zip(*(field.tolist() for field in finished), strict=True):
                returns, lengths = (dict(zip(self.agents, row, strict=True)) for row in by_agent)
                self.episodes.append(Episode(env, steps, returns, lengths))
        return finished

    def _begin(self, frame: Frame, state: Any) -> Frame:
        shape = (len(self.agents), self.num_envs)
        zeros = np.zeros(shape), np.zeros(shape, np.int64), np.zeros(self.num_envs, np.int64)
        self._returns, self._lengths, self._steps = map(np.array, zeros if state is None else state)
        self._alive = self._rows(frame.alive)
        self.finished = None
        return frame

    def _step(self, actions: Mapping[AgentID, Tree]) -> Step:
        self._require_reset()
        step = self.env.step(actions)
        self._returns += self._rows(step.rewards)
        self._lengths += self._alive
        self._steps += 1
        self._alive = self._rows(step.current.alive)
        (ended,) = step.ended.nonzero()
        self.finished = self.finish(ended) if len(ended) else None
        return step

    def _state(self) -> Any:
        return [self._returns.copy(), self._lengths.copy(), self._steps.copy()]

    def _rows(self, by_agent: Mapping[AgentID, np.ndarray]) -> np.ndarray:
        return np.array([by_agent[agent] for agent in self.agents])
