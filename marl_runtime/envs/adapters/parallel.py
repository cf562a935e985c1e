"""PettingZoo's Parallel envs."""

from collections.abc import Mapping, Sequence
from typing import Any

from pettingzoo.utils.conversions import turn_based_aec_to_parallel_wrapper

from marl_runtime.envs.adapters import quirks
from marl_runtime.envs.adapters.base import Adapter, StepResult, plain_action
from marl_runtime.envs.contract import AgentID
from marl_runtime.envs.values import Mismatch, describe, idle_value

# RLlib's key for the end of the whole episode.
_EVERYONE = "__all__"


class ParallelAdapter(Adapter):
    """Around PettingZoo's turn-based conversion, however it is wrapped, only the selected agent acts."""

    def __init__(self, env: Any) -> None:
        super().__init__(env)
        conversions = (
            each for each in quirks.layers(env) if isinstance(each, turn_based_aec_to_parallel_wrapper)
        )
        self._turns = next(conversions, None)
        self.turn_based = self._turns is not None

    @property
    def movers(self) -> Sequence[AgentID]:
        return [self._turns.aec_env.agent_selection] if self._turns is not None and self.live else self.live

    @property
    def time_limit(self) -> int | None:
        return None if self.turn_based else quirks.known_time_limit(self.env)

    def reset(self, seed: int, options: dict[str, Any] | None) -> StepResult:
        quirks.forget_last_episode(self.env)
        result = self._reset(seed, options)
        if isinstance(result, Mapping):
            result = result, {}
        if not _are_dicts(result, 2):
            raise Mismatch("reset() to return two dicts, (observations, infos)", describe(result))
        return self._begin(self.env.agents, *result)

    def step(self, actions: dict[AgentID, Any]) -> StepResult:
        if self._gone or self.turn_based:
            # Some envs look up the action of every listed agent, even one that has ended or is off turn.
            for agent in self.env.agents:
                if agent not in actions:
                    actions[agent] = plain_action(idle_value(self.spaces_of(agent)[1]))
        result = self.env.step(actions)
        if not _are_dicts(result, 5):
            result = self._from_four_values(result)
        obs, rewards, terminations, truncations, infos = result
        if _EVERYONE in terminations:
            terminations, truncations = self._for_everyone(terminations), self._for_everyone(truncations)
        present, terminated, truncated = self._call_roll(self.env.agents, obs, terminations, truncations)
        return StepResult(present, obs, infos, rewards, terminated, truncated)

    def _for_everyone(self, flags: Mapping[AgentID, Any]) -> Mapping[AgentID, Any]:
        return dict.fromkeys([*self.live, *self.env.agents], True) if flags.get(_EVERYONE) else flags

    def _from_four_values(self, result: Any) -> tuple[Any, ...]:
        if not _are_dicts(result, 4):
            raise Mismatch(
                "step() to return five dicts, (observations, rewards, terminations, truncations, infos)",
                describe(result),
            )
        obs, rewards, dones, infos = result
        timed_out = {agent: (infos.get(agent) or {}).get("TimeLimit.truncated", False) for agent in dones}
        return obs, rewards, {a: done and not timed_out[a] for a, done in dones.items()}, timed_out, infos


def _are_dicts(result: Any, count: int) -> bool:
    if not isinstance(result, tuple | list) or len(result) != count:
        return False
    for part in result:  # noqa: SIM110 (a generator would cost more than the checks)
        if not isinstance(part, dict) and not isinstance(part, Mapping):
            return False
    return True
