"""Wrappers that change actions. The caller acts in the outer space, and the env gets the inner one."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from gymnasium import Space, spaces

from marl_runtime.envs.contract import AgentID, Frame, Step, VectorEnv
from marl_runtime.envs.masks import mask_parts
from marl_runtime.envs.trees import Tree
from marl_runtime.envs.validation import check_actions
from marl_runtime.envs.wrappers.base import Agents, NewSpace, VectorWrapper, copied
from marl_runtime.errors import UsageError


class _ActionWrapper(VectorWrapper):
    def __init__(self, env: VectorEnv, space: NewSpace, agents: Agents) -> None:
        super().__init__(env, agents)
        inner = env.spec.action_spaces
        outer = self._outer_spaces(inner, space)
        self.spec = replace(env.spec, action_spaces=outer)
        self._resized = [
            agent for agent in self.agents if mask_parts(outer[agent]) != mask_parts(inner[agent])
        ]
        if masked := [agent for agent in self._resized if agent in env.spec.masked_agents]:
            raise UsageError(
                f"Agent {masked[0]!r} has an action mask for {inner[masked[0]]}, "
                f"which cannot describe {outer[masked[0]]}. Change its actions inside the env."
            )

    def _convert(self, agent: AgentID, actions: Tree) -> Tree:
        """From a checked batch of the outer space to one of the inner space."""
        raise NotImplementedError

    def _begin(self, frame: Frame, state: Any) -> Frame:
        masks = dict(frame.action_mask)
        for agent in self._resized:
            choices = sum(mask_parts(self.spec.action_spaces[agent]))
            masks[agent] = np.ones((self.num_envs, choices), bool) if choices else None
        return replace(frame, action_mask=masks)

    def _step(self, actions: Mapping[AgentID, Tree]) -> Step:
        self._require_reset()
        checked = check_actions(self.spec, self.num_envs, actions, self.env.frame.acting)
        step = self.env.step(checked | {agent: self._convert(agent, checked[agent]) for agent in self.agents})
        reached = self._begin(step.reached, None)
        current = reached if step.current is step.reached else self._begin(step.current, None)
        return replace(step, reached=reached, current=current)


class TransformAction(_ActionWrapper):
    """`function` maps one agent's batch (E, ...) of `space` to a batch of the env's own action space."""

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

    def _convert(self, agent: AgentID, actions: Tree) -> Tree:
        return self._function(copied(actions))


class ClipAction(_ActionWrapper):
    """Takes any finite action and clips it to the bounds. By default for every agent with a float Box."""

    def __init__(self, env: VectorEnv, *, agents: Agents = None) -> None:
        super().__init__(env, lambda inner: _box_like(inner, -np.inf, np.inf), _or_continuous(agents, env))

    def _convert(self, agent: AgentID, actions: Tree) -> Tree:
        inner: Any = self.env.spec.action_spaces[agent]
        return np.clip(actions, inner.low, inner.high)


class RescaleAction(_ActionWrapper):
    """Maps [low, high] linearly onto the bounds. By default for every agent with a float Box."""

    def __init__(self, env: VectorEnv, low: Any = -1.0, high: Any = 1.0, *, agents: Agents = None) -> None:
        if not np.all(np.less(low, high) & np.isfinite(low) & np.isfinite(high)):
            raise UsageError(
                f"RescaleAction needs finite bounds with low below high, found {low} and {high}."
            )
        super().__init__(env, lambda inner: _box_like(inner, low, high), _or_continuous(agents, env))
        for agent in self.agents:
            inner: Any = env.spec.action_spaces[agent]
            if not inner.is_bounded():
                raise UsageError(f"RescaleAction needs finite bounds, and agent {agent!r} acts in {inner}.")

    def _convert(self, agent: AgentID, actions: Tree) -> Tree:
        outer: Any = self.spec.action_spaces[agent]
        inner: Any = self.env.spec.action_spaces[agent]
        share = (actions.astype(np.float64) - outer.low) / (outer.high.astype(np.float64) - outer.low)
        # Rounding may land just outside a bound.
        return np.clip((1 - share) * inner.low + share * inner.high, inner.low, inner.high).astype(
            inner.dtype
        )


def _is_continuous(space: Space) -> bool:
    return isinstance(space, spaces.Box) and np.issubdtype(space.dtype, np.floating)


def _or_continuous(agents: Agents, env: VectorEnv) -> Agents:
    continuous = [agent for agent, space in env.spec.action_spaces.items() if _is_continuous(space)]
    if agents is None and not continuous:
        raise UsageError(f"{env.spec.name} has no agent whose action space is a Box of floats.")
    return continuous if agents is None else agents


def _box_like(inner: Any, low: Any, high: Any) -> Space:
    if not _is_continuous(inner):
        raise UsageError(f"Expected an action space that is a Box of floats, found {inner}.")
    low, high = (np.full(inner.shape, bound, inner.dtype) for bound in (low, high))
    return spaces.Box(low, high, dtype=inner.dtype)
