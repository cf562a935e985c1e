"""PettingZoo's Parallel envs."""

from collections.abc import Mapping
from typing import Any

from marl_runtime.envs import quirks
from marl_runtime.envs.adapters.base import Adapter, Outcome, plain_action
from marl_runtime.envs.contract import AgentID
from marl_runtime.envs.values import Mismatch, describe, idle_value


class ParallelAdapter(Adapter):
    @property
    def time_limit(self) -> int | None:
        return quirks.known_time_limit(self.env)

    def reset(self, seed: int, options: dict[str, Any] | None) -> Outcome:
        quirks.forget_last_episode(self.env)
        result = self.env.reset(seed=seed, options=options)
        obs, infos = _dicts(result, 2, "reset() to return two dicts, (observations, infos)")
        return self._begin(self.env.agents, obs, infos)

    def step(self, actions: dict[AgentID, Any]) -> Outcome:
        if self._gone:
            # Some envs keep an ended agent listed, and then look up its action.
            for agent in self.env.agents:
                if agent not in actions:
                    actions[agent] = plain_action(idle_value(self.env.action_space(agent)))
        obs, rewards, terminations, truncations, infos = _dicts(
            self.env.step(actions),
            5,
            "step() to return five dicts, (observations, rewards, terminations, truncations, infos)",
        )
        present, terminated, truncated = self._call_roll(self.env.agents, obs, terminations, truncations)
        return Outcome(present, obs, infos, rewards, terminated, truncated)


def _dicts(result: Any, count: int, expected: str) -> Any:
    if isinstance(result, tuple | list) and len(result) == count:
        for part in result:
            if not isinstance(part, dict) and not isinstance(part, Mapping):
                break
        else:
            return result
    raise Mismatch(expected, describe(result))
