"""Envs that keep a list of spaces, as marlbenchmark's and OpenAI's `MultiAgentEnv` do."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from gymnasium import spaces

from marl_runtime.envs.adapters.base import StepResult
from marl_runtime.envs.adapters.indexed import IndexedAdapter
from marl_runtime.envs.contract import AgentID
from marl_runtime.envs.particles.picture import draw_world

_FLATTENED = (spaces.Discrete, spaces.MultiDiscrete, spaces.Tuple)


class ListAdapter(IndexedAdapter):
    """As in those envs' own loops, every agent acts until all are done at once."""

    def __init__(self, env: Any) -> None:
        super().__init__(env, env.observation_space, env.action_space)
        # A list that can be sampled, as ma-gym's can, says that the env takes what it samples.
        self._takes_numbers = getattr(env, "discrete_action_input", hasattr(env.action_space, "sample"))
        self._cut: int | None = getattr(env, "max_episode_steps", None)

    @property
    def time_limit(self) -> int | None:
        return min(filter(None, (self._cut, own_time_limit(self.env))), default=None)

    def reset(self, seed: int, options: dict[str, Any] | None) -> StepResult:
        obs, info = self._restart(seed, options)
        return self._begin(self.possible_agents, self._each(obs, "observation"), self._infos(info))

    def step(self, actions: dict[AgentID, Any]) -> StepResult:
        obs, reward, terminated, truncated, info = self._play(list(actions.values()))
        agents = self.live
        terminations, truncations = (self._numbers(flag, "flag") for flag in (terminated, truncated))
        outcome = StepResult(
            agents, self._each(obs, "observation"), self._infos(info), self._numbers(reward, "reward")
        )
        is_done = all(terminations[agent] or truncations[agent] for agent in agents)
        if not is_done and self._steps != self._cut:
            return outcome
        self.live = []
        # One flag stands for both kinds of end, so only the step tells them apart.
        if self._steps in (self._cut, getattr(self.env, "world_length", None)):
            return outcome._replace(truncated=agents)
        return outcome._replace(
            terminated=[agent for agent in agents if terminations[agent]],
            truncated=[agent for agent in agents if truncations[agent]],
        )

    def render(self) -> Any:
        # The particle envs' own viewer needs a screen and an old pyglet.
        world = getattr(self.env, "world", None)
        return draw_world(world) if hasattr(world, "landmarks") else super().render()

    def _play(self, actions: list[Any]) -> Sequence[Any]:
        if self._takes_numbers:
            return self._advance(actions)
        one_hot = [
            np.array(spaces.flatten(space, action), float) if isinstance(space, _FLATTENED) else action
            for (_, space), action in zip(self._spaces.values(), actions, strict=True)
        ]
        try:
            return self._advance(one_hot)
        except (TypeError, ValueError, LookupError, AssertionError) as error:
            if not hasattr(self.env, "discrete_action_input"):
                error.add_note("It was given one-hot actions. For numbers, set discrete_action_input = True.")
            raise

    def _numbers(self, values: Any, what: str) -> dict[AgentID, Any]:
        """marlbenchmark puts each agent's number in a list of its own."""
        return {
            agent: value[0] if np.shape(value) == (1,) else value
            for agent, value in self._each_or_all(values, what).items()
        }


def own_time_limit(env: Any) -> int | None:
    """The step at which marlbenchmark's env ends an episode by itself. A `done_callback` replaces that."""
    return None if getattr(env, "done_callback", None) else getattr(env, "world_length", None)
