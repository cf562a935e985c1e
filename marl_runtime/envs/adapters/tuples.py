"""Gymnasium envs with one entry per agent in their Tuple spaces."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium import Space, spaces

from marl_runtime.envs import quirks
from marl_runtime.envs.adapters.base import Adapter, Outcome, plain_action
from marl_runtime.envs.contract import AgentID
from marl_runtime.envs.values import Mismatch, describe, idle_value
from marl_runtime.errors import UsageError


class TupleAdapter(Adapter):
    """A Gymnasium env with one entry per agent in its Tuple spaces. Agents are named agent_0, agent_1..."""

    def __init__(self, env: gymnasium.Env) -> None:
        super().__init__(env)
        observation, action = env.observation_space, env.action_space
        tuples = isinstance(observation, spaces.Tuple) and isinstance(action, spaces.Tuple)
        if not tuples or len(observation.spaces) != len(action.spaces):  # type: ignore[attr-defined]
            raise UsageError(
                "A Gymnasium env needs Tuple observation and action spaces with one entry per agent, "
                f"found {observation} and {action}."
            )
        pairs = zip(observation.spaces, action.spaces, strict=True)  # type: ignore[attr-defined]
        self._spaces: dict[AgentID, Any] = {f"agent_{index}": pair for index, pair in enumerate(pairs)}
        self._idle = {agent: plain_action(idle_value(pair[1])) for agent, pair in self._spaces.items()}
        self._steps = 0

    @property
    def possible_agents(self) -> list[AgentID]:
        return list(self._spaces)

    @property
    def time_limit(self) -> int | None:
        limits = [getattr(self.env.unwrapped, name, None) for name in ("_max_episode_steps", "max_steps")]
        limits.append(self.env.spec and self.env.spec.max_episode_steps)
        return min((int(limit) for limit in limits if isinstance(limit, int) and limit > 0), default=None)

    def spaces_of(self, agent: AgentID) -> tuple[Space, Space]:
        return self._spaces[agent]

    def reset(self, seed: int, options: dict[str, Any] | None) -> Outcome:
        quirks.forget_last_episode(self.env)
        obs, info = self.env.reset(seed=seed, options=options)
        self._steps = 0
        return self._begin(self.possible_agents, self._each(obs, "observation"), self._all(info))

    def step(self, actions: dict[AgentID, Any]) -> Outcome:
        obs, reward, terminated, truncated, info = self.env.step(tuple((self._idle | actions).values()))
        self._steps += 1
        obs, rewards = self._each(obs, "observation"), self._each_or_all(reward, "reward")
        terminations, truncations = (
            self._each_or_all(terminated, "flag"),
            self._each_or_all(truncated, "flag"),
        )
        all_done = all(terminations.values()) and not any(truncations.values())
        if all_done and self._steps == self.time_limit and not quirks.solved_on_last_step(self.env):
            terminations, truncations = truncations, terminations
        present, *ends = self._call_roll(self.live, obs, terminations, truncations)
        return Outcome(present, obs, self._all(info), rewards, *ends)

    def _each(self, values: Any, what: str) -> dict[AgentID, Any]:
        if not hasattr(values, "__len__") or len(values) != len(self._spaces):
            raise Mismatch(f"one {what} for each of {len(self._spaces)} agents", describe(values))
        return dict(zip(self._spaces, values, strict=True))

    def _all(self, value: Any) -> dict[AgentID, Any]:
        return dict.fromkeys(self._spaces, value)

    def _each_or_all(self, value: Any, what: str) -> dict[AgentID, Any]:
        several = isinstance(value, list | tuple) or np.ndim(value) > 0
        return self._each(value, what) if several else self._all(value)
