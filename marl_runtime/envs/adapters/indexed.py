"""What envs have in common that know their agents by position."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium import Space

from marl_runtime.envs.adapters.base import Adapter
from marl_runtime.envs.adapters.older_code import current_space
from marl_runtime.envs.contract import AgentID
from marl_runtime.envs.values import NUMBERS, Mismatch, describe


class IndexedAdapter(Adapter):
    """Agents are named agent_0, agent_1..."""

    def __init__(self, env: Any, observation_spaces: Sequence[Any], action_spaces: Sequence[Any]) -> None:
        super().__init__(env)
        if len(observation_spaces) != len(action_spaces):
            raise Mismatch(
                f"an observation space for each of {len(action_spaces)} action spaces",
                str(len(observation_spaces)),
            )
        pairs = zip(map(current_space, observation_spaces), map(current_space, action_spaces), strict=True)
        self._spaces: dict[AgentID, Any] = {f"agent_{index}": pair for index, pair in enumerate(pairs)}
        self._steps = 0

    @property
    def possible_agents(self) -> list[AgentID]:
        return list(self._spaces)

    def spaces_of(self, agent: AgentID) -> tuple[Space, Space]:
        return self._spaces[agent]

    def _restart(self, seed: int, options: dict[str, Any] | None) -> tuple[Any, Any]:
        """The first observations and the info, which older envs leave out."""
        result, self._steps = self._reset(seed, options), 0
        is_pair = isinstance(result, tuple) and len(result) == 2
        has_info = is_pair and isinstance(result[1], Mapping) and not isinstance(result[0], Mapping)
        return result if has_info else (result, {})

    def _advance(self, actions: Any) -> Sequence[Any]:
        """Gymnasium's five values, also from an env that gives old gym's four."""
        result = self.env.step(actions)
        self._steps += 1
        if not isinstance(result, tuple | list) or len(result) not in (4, 5):
            raise Mismatch(
                "step() to return (observations, rewards, terminated, truncated, info), or one flag fewer",
                describe(result),
            )
        if len(result) == 5:
            return result
        obs, reward, done, info = result
        timed_out = isinstance(info, Mapping) and info.get("TimeLimit.truncated")
        return (obs, reward, False, True, info) if timed_out else (obs, reward, done, False, info)

    def _each(self, values: Any, what: str) -> dict[AgentID, Any]:
        is_listed = type(values) in (list, tuple) or (
            hasattr(values, "__len__") and not isinstance(values, Mapping)
        )
        if not is_listed or len(values) != len(self._spaces):
            raise Mismatch(f"one {what} for each of {len(self._spaces)} agents", describe(values))
        return dict(zip(self._spaces, values, strict=True))

    def _all(self, value: Any) -> dict[AgentID, Any]:
        return dict.fromkeys(self._spaces, value)

    def _each_or_all(self, value: Any, what: str) -> dict[AgentID, Any]:
        several = type(value) not in NUMBERS and (isinstance(value, list | tuple) or np.ndim(value) > 0)
        return self._each(value, what) if several else self._all(value)

    def _infos(self, info: Any) -> dict[AgentID, Any]:
        """From one info for all agents, or from a list of them, which OpenAI's envs keep under "n"."""
        if isinstance(info, Mapping) and info.keys() == {"n"} and isinstance(info["n"], list):
            info = info["n"]
        return self._each(info, "info") if isinstance(info, list | tuple) else self._all(info)
