"""Infos keyed by agent and then by env, built only for the agents that someone asks about."""

from collections.abc import Iterator, Mapping
from typing import Any

from marl_runtime.envs.contract import AgentID, EnvSpec


class SparseInfos(Mapping[AgentID, list[dict[str, Any]]]):
    def __init__(self, spec: EnvSpec, num_envs: int, by_env: Mapping[int, Mapping[AgentID, Any]]) -> None:
        self._agents, self._num_envs, self._by_env = spec.action_spaces, num_envs, by_env
        self._built: dict[AgentID, list[dict[str, Any]]] = {}

    def __getitem__(self, agent: AgentID) -> list[dict[str, Any]]:
        if agent not in self._agents:
            raise KeyError(agent)
        if agent not in self._built:
            self._built[agent] = [
                self._by_env.get(index, {}).get(agent, {}) for index in range(self._num_envs)
            ]
        return self._built[agent]

    def __iter__(self) -> Iterator[AgentID]:
        return iter(self._agents)

    def __len__(self) -> int:
        return len(self._agents)

    def __repr__(self) -> str:
        return repr(dict(self))
