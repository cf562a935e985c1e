"""Wrappers that change observations, in `reached` and in `current`. Masks and state stay as they are."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any, Literal

import numpy as np
from gymnasium import Space
from gymnasium.vector.utils import batch_space

from marl_runtime.envs.contract import AgentID, Frame, Step, VectorEnv
from marl_runtime.envs.trees import Tree, map_tree
from marl_runtime.envs.validation import check_whole_number
from marl_runtime.envs.wrappers.base import Agents, NewSpace, VectorWrapper, copied, where_rows
from marl_runtime.errors import unknown_name

MOST_FRAMES = 1024


class _ObservationWrapper(VectorWrapper):
    def __init__(self, env: VectorEnv, space: NewSpace, agents: Agents) -> None:
        super().__init__(env, agents)
        outer: Mapping[AgentID, Space] = self._outer_spaces(env.spec.observation_spaces, space)
        self.spec = replace(env.spec, observation_spaces=outer, state_is_joined=False)


class TransformObservation(_ObservationWrapper):
    """`function` maps one agent's batch (E, ...) to a batch of `space`.

    It should keep no state: on a step where an episode ends it sees both frames.
    """

    def __init__(
        self,
        env: VectorEnv,
        function: Callable[[Tree], Tree],
        space: NewSpace = None,
        *,
        agents: Agents = None,
    ) -> None:
        super().__init__(env, space, agents)
        self._function = function

    def _begin(self, frame: Frame, state: Any) -> Frame:
        obs = dict(frame.obs)
        for agent in self.agents:
            space, result = self.spec.observation_spaces[agent], self._function(copied(obs[agent]))
            obs[agent] = self._checked("observation", agent, space, result, frame.alive[agent])
        return replace(frame, obs=obs)

    def _step(self, actions: Mapping[AgentID, Tree]) -> Step:
        step = self.env.step(actions)
        reached = self._begin(step.reached, None)
        current = reached if step.current is step.reached else self._begin(step.current, None)
        return replace(step, reached=reached, current=current)


class FrameStack(_ObservationWrapper):
    """The last `size` observations, (E, size, ...), oldest first.

    An agent's stack starts afresh with each episode and each time it joins, padded with its first
    observation (`"reset"`) or with zeros (`"zero"`).
    """

    def __init__(
        self, env: VectorEnv, size: int, *, padding: Literal["reset", "zero"] = "reset", agents: Agents = None
    ) -> None:
        self._size = check_whole_number("size", size, 1, MOST_FRAMES)
        if padding not in ("reset", "zero"):
            raise unknown_name("padding", padding, ("reset", "zero"))
        super().__init__(env, partial(batch_space, n=self._size), agents)
        self._padding = padding
        self._stacks: dict[AgentID, Tree] = {}
        self._alive: dict[AgentID, np.ndarray] = {}

    def _begin(self, frame: Frame, state: Any) -> Frame:
        stacks = (
            [map_tree(self._first, frame.obs[agent]) for agent in self.agents] if state is None else state
        )
        return self._remember(frame, dict(zip(self.agents, map(copied, stacks), strict=True)))

    def _step(self, actions: Mapping[AgentID, Tree]) -> Step:
        self._require_reset()
        step = self.env.step(actions)
        reached = {
            agent: map_tree(
                partial(self._next, self._alive[agent]), self._stacks[agent], step.reached.obs[agent]
            )
            for agent in self.agents
        }
        if step.current is step.reached:
            frame = self._remember(step.reached, reached)
            return replace(step, reached=frame, current=frame)
        current = {}
        for agent in self.agents:
            goes_on = step.current.alive[agent] & ~step.ended
            fresh = map_tree(self._first, step.current.obs[agent])
            current[agent] = map_tree(partial(where_rows, goes_on), reached[agent], fresh)
        before_reset = replace(step.reached, obs=step.reached.obs | reached)
        return replace(step, reached=before_reset, current=self._remember(step.current, current))

    def _state(self) -> Any:
        return [copied(stack) for stack in self._stacks.values()]

    def _remember(self, frame: Frame, stacks: dict[AgentID, Tree]) -> Frame:
        self._stacks = {agent: copied(stack) for agent, stack in stacks.items()}
        self._alive = {agent: frame.alive[agent].copy() for agent in self.agents}
        return replace(frame, obs=frame.obs | stacks)

    def _first(self, obs: np.ndarray) -> np.ndarray:
        stack = np.repeat(obs[:, None], self._size, axis=1)
        if self._padding == "zero":
            stack[:, :-1] = 0
        return stack

    def _next(self, was_alive: np.ndarray, stack: np.ndarray, obs: np.ndarray) -> np.ndarray:
        shifted = np.concatenate([stack[:, 1:], obs[:, None]], axis=1)
        return shifted if was_alive.all() else where_rows(was_alive, shifted, self._first(obs))
