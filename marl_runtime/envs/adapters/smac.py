"""Envs with the interface of SMAC, which PyMARL and EPyMARL ask of every env."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from marl_runtime.envs.adapters import quirks
from marl_runtime.envs.adapters.base import StepResult
from marl_runtime.envs.adapters.indexed import IndexedAdapter
from marl_runtime.envs.contract import AgentID
from marl_runtime.envs.masks import MASK_KEY
from marl_runtime.envs.values import Mismatch, describe

_NO_OP = 0


def speaks_smac(env: Any) -> bool:
    game = _game(env)
    has_masks = hasattr(game, "get_avail_actions") or hasattr(game, "get_avail_agent_actions")
    has_sizes = hasattr(game, "get_env_info") or isinstance(getattr(env, "action_space", None), spaces.Tuple)
    return hasattr(game, "get_obs") and has_masks and has_sizes


def _game(env: Any) -> Any:
    """What has the getters. Gymnasium's wrappers, as around SMAClite, do not pass them on."""
    return env if hasattr(env, "get_obs") else getattr(env, "unwrapped", env)


class SMACAdapter(IndexedAdapter):
    """An agent is dead while it sees only zeros and may only do nothing, which is how SMAC shows a death."""

    def __init__(self, env: Any) -> None:
        self._game = _game(env)
        if hasattr(self._game, "get_env_info"):
            sizes = self._game.get_env_info()
            if missing := [key for key in ("n_agents", "obs_shape", "n_actions") if key not in sizes]:
                raise Mismatch(f"{missing[0]!r} in get_env_info()", f"keys {list(sizes)}")
            sight = spaces.Box(-np.inf, np.inf, np.ravel(sizes["obs_shape"]).tolist(), np.float32)
            sights, choices = [sight] * sizes["n_agents"], sizes["n_actions"]
            self._limit = sizes.get("episode_limit")
        else:
            sights, choices = list(env.observation_space), max(space.n for space in env.action_space)
            self._limit = quirks.registered_time_limit(env)
        super().__init__(env, sights, [spaces.Discrete(int(choices))] * len(sights))
        self._pays_each_agent = False

    @property
    def time_limit(self) -> int | None:
        return int(self._limit) if self._limit else None

    @property
    def common_reward(self) -> bool:
        declared = self._declared_common_reward()
        return not self._pays_each_agent if declared is None else declared

    @property
    def has_state(self) -> bool:
        return hasattr(self._game, "get_state")

    def state(self) -> Any:
        return self._game.get_state()

    def reset(self, seed: int, options: dict[str, Any] | None) -> StepResult:
        self._restart(seed, options)
        obs, infos, living = self._look({})
        return self._begin(living or self.possible_agents, obs, infos)

    def step(self, actions: dict[AgentID, Any]) -> StepResult:
        numbers = [actions.get(agent, _NO_OP) for agent in self._spaces]
        # PyMARL's envs are given an array, and Gymnasium's plain numbers.
        result = self.env.step(numbers if isinstance(self.env, gymnasium.Env) else np.array(numbers))
        self._steps += 1
        reward, terminated, truncated, info = self._read(result)
        self._pays_each_agent = self._pays_each_agent or np.ndim(reward) > 0
        obs, infos, living = self._look(info)
        if terminated or truncated:
            ends = {agent: terminated or agent not in living for agent in self.live}
            roll = self._call_roll([], obs, ends, {agent: not dead for agent, dead in ends.items()})
        else:
            # The episode lasts until the env says that it is over, even if nobody is left.
            roll = self._call_roll(living or self.live, obs, {}, {})
        return StepResult(roll[0], obs, infos, self._each_or_all(reward, "reward"), *roll[1:])

    def _read(self, result: Any) -> tuple[Any, bool, bool, Mapping[str, Any]]:
        """The reward, whether the episode has truly ended, whether its time is up, and the info."""
        is_tuple = isinstance(result, tuple | list)
        if not is_tuple or len(result) not in (3, 5) or not isinstance(result[-1], Mapping):
            raise Mismatch(
                "step() to return (reward, terminated, info) or (obs, reward, terminated, truncated, info)",
                describe(result),
            )
        info, at_limit = result[-1], self._steps == self._limit
        if len(result) == 5:
            _, reward, done, truncated, _ = result
            timed_out = info.get("episode_limit", False)
        else:
            # Its one flag is also set at the limit, and by default SMAC does not say when that was why.
            (reward, done, _), truncated = result, False
            is_long = self._steps >= quirks.SHORTEST_TIME_LIMIT
            timed_out = info.get("episode_limit", at_limit and is_long and not info.get("battle_won"))
        return (
            reward,
            bool(np.all(done) and not timed_out),
            bool(np.all(truncated) or timed_out or at_limit),
            info,
        )

    def _look(self, info: Mapping[str, Any]) -> tuple[dict[AgentID, Any], dict[AgentID, Any], list[AgentID]]:
        """The observations, the infos with each agent's mask, and who is alive."""
        obs, masks = self._each(self._game.get_obs(), "observation"), self._each(self._masks(), "action mask")
        living = [
            agent
            for agent, mask in masks.items()
            if np.count_nonzero(obs[agent]) or np.count_nonzero(mask[_NO_OP + 1 :])
        ]
        return obs, {agent: {**info, MASK_KEY: mask} for agent, mask in masks.items()}, living

    def _masks(self) -> Any:
        if hasattr(self._game, "get_avail_actions"):
            with suppress(NotImplementedError):  # As PyMARL's base class leaves it.
                return self._game.get_avail_actions()
        return [self._game.get_avail_agent_actions(index) for index in range(len(self._spaces))]
