"""Gymnasium envs with one entry per agent in their Tuple spaces."""

from typing import Any

from gymnasium import spaces

from marl_runtime.envs.adapters import quirks
from marl_runtime.envs.adapters.base import StepResult, plain_action
from marl_runtime.envs.adapters.indexed import IndexedAdapter
from marl_runtime.envs.adapters.older_code import current_space
from marl_runtime.envs.contract import AgentID
from marl_runtime.envs.values import idle_value
from marl_runtime.errors import UsageError


class TupleAdapter(IndexedAdapter):
    def __init__(self, env: Any) -> None:
        observation, action = current_space(env.observation_space), current_space(env.action_space)
        if not isinstance(observation, spaces.Tuple) or not isinstance(action, spaces.Tuple):
            raise UsageError(
                "A Gymnasium env needs Tuple observation and action spaces with one entry per agent, "
                f"found {observation} and {action}."
            )
        super().__init__(env, observation.spaces, action.spaces)
        self._idle = {agent: plain_action(idle_value(pair[1])) for agent, pair in self._spaces.items()}

    @property
    def time_limit(self) -> int | None:
        limits = quirks.mislabelled_time_limit(self.env), quirks.registered_time_limit(self.env)
        return min(filter(None, limits), default=None)

    def reset(self, seed: int, options: dict[str, Any] | None) -> StepResult:
        quirks.forget_last_episode(self.env)
        obs, info = self._restart(seed, options)
        return self._begin(self.possible_agents, self._each(obs, "observation"), self._infos(info))

    def step(self, actions: dict[AgentID, Any]) -> StepResult:
        obs, reward, terminated, truncated, info = self._advance(tuple((self._idle | actions).values()))
        obs, rewards = self._each(obs, "observation"), self._each_or_all(reward, "reward")
        terminations, truncations = (self._each_or_all(flag, "flag") for flag in (terminated, truncated))
        at_limit = all(terminations.values()) and self._steps == quirks.mislabelled_time_limit(self.env)
        if at_limit and not quirks.solved_on_last_step(self.env):
            terminations, truncations = {}, terminations
        present, *ends = self._call_roll(self.live, obs, terminations, truncations)
        return StepResult(present, obs, self._infos(info), rewards, *ends)
