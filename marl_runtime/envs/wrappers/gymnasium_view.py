"""A vector env as a `gymnasium.vector.VectorEnv`, so that Gymnasium's tools work on it."""

from collections.abc import Callable, Mapping
from functools import partial
from operator import itemgetter
from typing import Any

import gymnasium
import numpy as np
from gymnasium import Space, spaces
from gymnasium.vector import AutoresetMode

from marl_runtime.envs.contract import AgentID, Frame, Infos, VectorEnv
from marl_runtime.envs.infos import SparseInfos
from marl_runtime.envs.trees import map_tree
from marl_runtime.envs.values import describe
from marl_runtime.envs.wrappers.base import where_rows
from marl_runtime.errors import UsageError, unknown_name


class GymnasiumView(gymnasium.vector.VectorEnv):
    """The team as one Gymnasium agent, with Dict spaces keyed by `str(agent)`.

    The reward is the agents' sum, and the flags say that the whole episode is over. The infos hold
    what is per agent: `rewards`, `terminations`, `truncations`, `alive`, `acting`, `action_mask`, and
    under `agents` the envs' own infos.

    Gymnasium's observation wrappers refuse its `"SameStep"` mode. For them there is `"Disabled"`, in which
    a step shows the final observation and `reset(options={"reset_mask": ended})` the next episode's first.
    """

    def __init__(
        self, env: VectorEnv, autoreset_mode: AutoresetMode | str = "SameStep", render_mode: str | None = None
    ) -> None:
        modes = {"SameStep": AutoresetMode.SAME_STEP, "Disabled": AutoresetMode.DISABLED}
        mode = getattr(autoreset_mode, "value", autoreset_mode)
        if mode not in modes:
            raise unknown_name("autoreset_mode", mode, modes)
        self.env, self.num_envs, self.render_mode = env, env.num_envs, render_mode
        self.metadata = {"autoreset_mode": modes[mode], "render_modes": ["rgb_array"]}
        self._awaiting_reset = np.zeros(env.num_envs, bool)
        self._agents = {str(agent): agent for agent in env.spec.agents}
        self.single_observation_space = self._dict_space(env.single_observation_space)
        self.single_action_space = self._dict_space(env.single_action_space)
        self.observation_space = self._dict_space(env.observation_space)
        self.action_space = self._dict_space(env.action_space)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, Any]:
        infos: Infos
        if options and "reset_mask" in options:
            if seed is not None or not np.array_equal(options["reset_mask"], self._awaiting_reset):
                raise UsageError(
                    f"reset_mask takes no seed, and must be {self._awaiting_reset}: the ended envs."
                )
            obs, infos = self.env.frame.obs, SparseInfos(self.env.spec, self.num_envs, {})
        else:
            obs, infos = self.env.reset(seed, options)
        self._awaiting_reset = np.zeros(self.num_envs, bool)
        return _named(obs), self._infos(self.env.frame, infos)

    def step(self, actions: Any) -> tuple[Any, np.ndarray, np.ndarray, np.ndarray, dict[str, Any]]:
        if not isinstance(actions, Mapping):
            raise UsageError(f"Expected a dict of actions keyed by agent, found {describe(actions)}.")
        if unknown := [name for name in actions if name not in self._agents]:
            raise unknown_name("agent", unknown[0], self._agents)
        if self._awaiting_reset.any():
            raise UsageError("Some envs have ended. First call reset(options={'reset_mask': ended}).")
        step = self.env.step({self._agents[name]: action for name, action in actions.items()})
        per_agent = {
            "rewards": step.rewards,
            "terminations": step.terminations,
            "truncations": step.truncations,
        }
        infos = self._infos(step.current, step.infos, **per_agent)
        obs = _named(step.current.obs)
        if self.metadata["autoreset_mode"] == AutoresetMode.DISABLED:
            self._awaiting_reset = step.ended.copy()
            obs = map_tree(partial(where_rows, step.ended), _named(step.reached.obs), obs)
        elif step.ended.any():
            final = np.full(self.num_envs, None, dtype=object)
            for index in np.flatnonzero(step.ended):
                final[index] = map_tree(itemgetter(index), _named(step.reached.obs))
            infos |= {"final_obs": final, "_final_obs": step.ended.copy()}
            infos |= {"final_info": self._infos(step.reached, step.infos), "_final_info": step.ended.copy()}
        # The team's value goes on past the end if any agent was only cut off.
        cut_off = np.any([step.truncations[a] & ~step.terminations[a] for a in step.truncations], axis=0)
        reward = np.array(list(step.rewards.values()), np.float64).sum(axis=0)
        return obs, reward, step.ended & ~cut_off, step.ended & cut_off, infos

    def render(self) -> tuple[Any, ...]:
        return tuple(self.env.render(index) for index in range(self.num_envs))

    def close_extras(self, **kwargs: Any) -> None:
        self.env.close()

    def _dict_space(self, space_of: Callable[[AgentID], Space]) -> spaces.Dict:
        # From pairs, because Dict sorts the keys of a plain dict.
        return spaces.Dict([(name, space_of(agent)) for name, agent in self._agents.items()])

    def _infos(self, frame: Frame, own: Infos, **more: Mapping[AgentID, np.ndarray]) -> dict[str, Any]:
        """Infos in Gymnasium's form: arrays (E, ...), each with a `_key` that says which envs have it."""
        masks = {agent: mask for agent, mask in frame.action_mask.items() if mask is not None}
        fields = {"alive": frame.alive, "acting": frame.acting, "action_mask": masks, **more}
        # Objects, because Gymnasium's merging would take the dtype from the first env and cut off the rest.
        fields["agents"] = {agent: np.fromiter(own[agent], object, self.num_envs) for agent in frame.alive}
        return self._everywhere({key: self._everywhere(_named(field)) for key, field in fields.items()})

    def _everywhere(self, values: dict[str, Any]) -> dict[str, Any]:
        return values | {f"_{key}": np.ones(self.num_envs, bool) for key in values}


def _named(by_agent: Mapping[AgentID, Any]) -> dict[str, Any]:
    return {str(agent): value for agent, value in by_agent.items()}
