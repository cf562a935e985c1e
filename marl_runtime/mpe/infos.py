"""The infos of a compiled env, made only when they are read."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from marl_runtime.envs.contract import AgentID


class LazyInfos(Mapping[AgentID, Sequence[Mapping[str, Any]]]):
    """`rows` maps each agent to its row of `own_rewards`. With no `own_rewards` every info is empty."""

    __slots__ = ("_num_envs", "_own_rewards", "_rows")

    def __init__(
        self, rows: dict[AgentID, int], num_envs: int, own_rewards: np.ndarray | None = None
    ) -> None:
        self._rows, self._num_envs, self._own_rewards = rows, num_envs, own_rewards

    def __getitem__(self, agent: AgentID) -> Sequence[Mapping[str, Any]]:
        row = self._rows[agent]
        return _AgentInfos(self._num_envs, None if self._own_rewards is None else self._own_rewards[row])

    def __iter__(self) -> Iterator[AgentID]:
        return iter(self._rows)

    def __len__(self) -> int:
        return len(self._rows)


class _AgentInfos(Sequence[Mapping[str, Any]]):
    def __init__(self, num_envs: int, own_rewards: np.ndarray | None) -> None:
        self._envs, self._own_rewards = range(num_envs), own_rewards

    def __getitem__(self, index: Any) -> Any:
        env = self._envs[index]
        if isinstance(env, range):
            return [self[each] for each in env]
        return {} if self._own_rewards is None else {"individual_reward": float(self._own_rewards[env])}

    def __len__(self) -> int:
        return len(self._envs)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Sequence) and list(self) == list(other)
