"""Dict spaces are equal whatever the order of their keys, but a network reads and writes them by position."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from gymnasium import Space

from marl_runtime.envs.contract import AgentID, Frame, Step, VectorEnv
from marl_runtime.envs.masks import mask_parts
from marl_runtime.envs.trees import Tree, leaf_spaces, leaves, nest
from marl_runtime.envs.wrappers.base import VectorWrapper
from marl_runtime.learners.group import Group

Spaces = dict[AgentID, Space]


def in_key_order(env: VectorEnv, trained: Mapping[AgentID, Group]) -> VectorEnv:
    """`env`, with each agent's keys ordered as its `trained` policy has them, or as its equals have them."""
    spec = env.spec
    found = spec.observation_spaces
    observed = _ordered(
        found, {a: x.observation_space_for(found[a]) for a, x in trained.items() if a in found}
    )
    actions = _ordered(spec.action_spaces, {a: x.action_space for a, x in trained.items()})
    pairs = zip(
        [*observed.values(), *actions.values()],
        [*spec.observation_spaces.values(), *spec.action_spaces.values()],
        strict=True,
    )
    return env if all(_is_in_order(*pair) for pair in pairs) else _Reordered(env, observed, actions)


def _ordered(spaces: Mapping[AgentID, Space], wanted: Spaces) -> Spaces:
    distinct: list[Space] = []
    ordered = {}
    for agent, space in spaces.items():
        if len(leaf_spaces(space)) > 1:
            if (first := _first_equal(space, distinct)) is None:
                distinct.append(first := space)
            space = wanted[agent] if wanted.get(agent) == space else first
        ordered[agent] = space
    return ordered


def _first_equal(space: Space, others: Iterable[Space]) -> Space | None:
    return next((other for other in others if other == space), None)


def _leaf_order(new: Space, old: Space) -> list[int]:
    """For each leaf of `new`, its place among those of `old`."""
    return leaves(new, nest(old, iter(range(len(leaf_spaces(old))))))


def _is_in_order(new: Space, old: Space) -> bool:
    return new is old or (order := _leaf_order(new, old)) == sorted(order)


class _Reordered(VectorWrapper):
    """Observations and actions go by key, so only the spaces and the masks' columns have to move."""

    def __init__(self, env: VectorEnv, observed: Spaces, actions: Spaces) -> None:
        super().__init__(env)
        self.spec = replace(env.spec, observation_spaces=observed, action_spaces=actions)
        self._columns = {}
        for agent, old in env.spec.action_spaces.items():
            if mask_parts(old) and not _is_in_order(actions[agent], old):
                widths = [sum(mask_parts(leaf)) for leaf in leaf_spaces(old)]
                by_leaf = np.split(np.arange(sum(widths)), np.cumsum(widths)[:-1])
                self._columns[agent] = np.concatenate([by_leaf[i] for i in _leaf_order(actions[agent], old)])

    def snapshot(self) -> dict[str, Any]:
        return self.env.snapshot()

    def restore(self, snapshot: dict[str, Any]) -> bool:
        replayed = self.env.restore(snapshot)
        self.frame = self._begin(self.env.frame, None)
        return replayed

    def _begin(self, frame: Frame, state: Any) -> Frame:
        masks = frame.action_mask
        moved = {
            a: mask[:, columns] for a, columns in self._columns.items() if (mask := masks[a]) is not None
        }
        return replace(frame, action_mask=masks | moved)

    def _step(self, actions: Mapping[AgentID, Tree]) -> Step:
        step = self.env.step(actions)
        reached = self._begin(step.reached, None)
        current = reached if step.current is step.reached else self._begin(step.current, None)
        return replace(step, reached=reached, current=current)
