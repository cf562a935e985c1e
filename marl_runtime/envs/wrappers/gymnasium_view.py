"""A vector env as a `gymnasium.vector.VectorEnv`, so that Gymnasium's tools work on it."""

from collections.abc import Callable, Mapping
from operator import itemgetter
from typing import Any

import gymnasium
import numpy as np
from gymnasium import Space, spaces
from gymnasium.vector import AutoresetMode

from marl_runtime.envs.contract import AgentID, Frame, Infos, VectorEnv
from marl_runtime.envs.trees import map_tree
from marl_runtime.envs.values import describe
from marl_runtime.errors import UsageError, unknown_name


class GymnasiumView(gymnasium.vector.VectorEnv):
    """The team as one Gymnasium agent, with Dict spaces keyed by `str(agent)`, in same-step reset mode.

    The reward is the agents' sum, and the flags say that the whole episode is over. The infos hold
    what is per agent: `rewards`, `terminations`, `truncations`, `alive`, `acting`, `action_mask`, and
    under `agents` the envs' own infos.
    """

    def __init__(self, env: VectorEnv, render_mode: str | None = None) -> None:
        self.env, self.num_envs, self.render_mode = env, env.num_envs, render_mode
        self.metadata = {"autoreset_mode": AutoresetMode.SAME_STEP, "render_modes": ["rgb_array"]}
        self._agents = {str(agent): agent for agent in env.spec.agents}
        self.single_observation_space = self._dict_space(env.single_observation_space)
        self.single_action_space = self._dict_space(env.single_action_space)
        self.observation_space = self._dict_space(env.observation_space)
        self.action_space = self._dict_space(env.action_space)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, Any]:
        if options and "reset_mask" in options:
            raise UsageError("reset_mask is not supported: an env that ends is reset within the same step.")
        obs, infos = self.env.reset(seed, options)
        return _named(obs), self._infos(self.env.frame, infos)

    def step(self, actions: Any) -> tuple[Any, np.ndarray, np.ndarray, np.ndarray, dict[str, Any]]:
        if not isinstance(actions, Mapping):
            raise UsageError(f"Expected a dict of actions keyed by agent, found {describe(actions)}.")
        if unknown := [name for name in actions if name not in self._agents]:
            raise unknown_name("agent", unknown[0], self._agents)
        step = self.env.step({self._agents[name]: action for name, action in actions.items()})
        per_agent = {
            "rewards": step.rewards,
            "terminations": step.terminations,
            "truncations": step.truncations,
        }
        infos = self._infos(step.current, step.infos, **per_agent)
        if step.ended.any():
            final = np.full(self.num_envs, None, dtype=object)
            for index in np.flatnonzero(step.ended):
                final[index] = map_tree(itemgetter(index), _named(step.reached.obs))
            infos |= {"final_obs": final, "_final_obs": step.ended.copy()}
            infos |= {"final_info": self._infos(step.reached, step.infos), "_final_info": step.ended.copy()}
        # The team's value goes on past the end if any agent was only cut off.
        cut_off = np.any([step.truncations[a] & ~step.terminations[a] for a in step.truncations], axis=0)
        reward = np.sum(list(step.rewards.values()), axis=0, dtype=np.float64)
        return _named(step.current.obs), reward, step.ended & ~cut_off, step.ended & cut_off, infos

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
