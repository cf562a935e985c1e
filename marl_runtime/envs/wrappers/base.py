"""What all wrappers share."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np
from gymnasium import Space

from marl_runtime.envs.contract import AgentID, Frame, Infos, Step, VectorEnv
from marl_runtime.envs.entities import refusal
from marl_runtime.envs.trees import Tree, map_tree, nest
from marl_runtime.envs.values import Mismatch, as_numbers, cast, layout, require, split
from marl_runtime.envs.vector.carried import Carrier, warn_of_lost_state
from marl_runtime.errors import EnvError, UsageError

Agents: TypeAlias = Iterable[AgentID] | None
NewSpace: TypeAlias = Space | Callable[[Space], Space] | None
"""A space, a function from the inner space to it, or None for the inner space."""


class VectorWrapper(VectorEnv):
    """Passes everything through. Subclasses override `step`, and `_begin` and `_state` if they need to.

    One that carries state from episode to episode defines `state_dict()` and `load_state_dict(state)`.
    """

    def __init__(self, env: VectorEnv, agents: Agents = None) -> None:
        self.env = env
        self.spec, self.num_envs, self.workers = env.spec, env.num_envs, env.workers
        named = [agents] if isinstance(agents, str) else agents
        self.agents = env.spec.agents if named is None else tuple(dict.fromkeys(map(self._known, named)))
        """The agents that this wrapper applies to."""

    @property
    def carries_state(self) -> bool:  # type: ignore[override]
        return self.env.carries_state or self._carrier.saves_state

    @property
    def outside_changes(self) -> int:  # type: ignore[override]
        return self.env.outside_changes

    @cached_property
    def _carrier(self) -> Carrier:
        """Made on first use, because it looks at what a subclass's constructor has set."""
        return Carrier(self)

    def reset(
        self, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[dict[AgentID, Tree], Infos]:
        self._carrier.watch()
        _, infos = self.env.reset(seed, options)
        self.frame = self._begin(self.env.frame, None)
        return self.frame.obs, infos

    def step(self, actions: Mapping[AgentID, Tree]) -> Step:
        step = self._step(actions)
        self.frame = step.current
        return step

    def snapshot(self) -> dict[str, Any]:
        inner, carrier = self.env.snapshot(), self._carrier
        return {
            "wrapper": type(self).__name__,
            "inner": inner,
            "state": self._state(),
            "carried": carrier.state(),
            "marks": carrier.changed(),
            # Made before the state last changed, so they cannot be made again from it.
            "obs": [copied(obs) for obs in self.frame.obs.values()] if carrier.saves_state else None,
        }

    def restore(self, snapshot: dict[str, Any]) -> bool:
        if snapshot.get("wrapper") != type(self).__name__:
            found = snapshot.get("wrapper", "an env with no wrapper")
            raise UsageError(f"Expected a snapshot of {type(self).__name__}, found one of {found}.")
        replayed = self.env.restore(snapshot["inner"])
        carrier, carried = self._carrier, snapshot.get("carried", [])
        carrier.watch()
        carrier.load(carried)
        self.frame = self._begin(self.env.frame, snapshot["state"] if replayed else None)
        if replayed and snapshot.get("obs"):
            carrier.load(carried)  # `_begin` has seen this frame a second time.
            obs = dict(zip(self.frame.obs, map(copied, snapshot["obs"]), strict=True))
            self.frame = replace(self.frame, obs=obs)
        warn_of_lost_state(self.spec.name, carrier.lost(carried, snapshot.get("marks", {})))
        return replayed

    def render(self, index: int = 0) -> Any:
        return self.env.render(index)

    def call(self, name: str, /, *args: Any, **kwargs: Any) -> list[Any]:
        return self.env.call(name, *args, **kwargs)

    def get_attr(self, name: str) -> list[Any]:
        return self.env.get_attr(name)

    def set_attr(self, name: str, value: Any) -> None:
        self.env.set_attr(name, value)

    def meanwhile(self, work: Callable[[], None]) -> None:
        self.env.meanwhile(work)

    def close(self) -> None:
        self.env.close()

    def _begin(self, frame: Frame, state: Any) -> Frame:
        """The outer frame for the inner `frame`: after a reset if `state` is None, else after a restore."""
        return frame

    def _step(self, actions: Mapping[AgentID, Tree]) -> Step:
        return self.env.step(actions)

    def _state(self) -> Any:
        """What this wrapper remembers of the open episodes."""
        return None

    def _require_reset(self) -> None:
        if not hasattr(self, "frame"):
            raise UsageError(f"{self.spec.name}: call reset() on the outermost wrapper first.")

    def _outer_spaces(self, inner: Mapping[AgentID, Space], new: NewSpace) -> dict[AgentID, Space]:
        outer = dict(inner)
        if new is not None:
            outer.update({agent: new(inner[agent]) if callable(new) else new for agent in self.agents})
        for space in outer.values():
            if reason := refusal(space):
                raise UsageError(f"{type(self).__name__} needs a space of fixed shape, but its own {reason}.")
        return outer

    def _checked(self, field: str, agent: AgentID, space: Space, batch: Tree, present: np.ndarray) -> Tree:
        """A user's result as new finite arrays (E, ...) of `space`, with zeros where not `present`."""
        converted = []
        try:
            for _, leaf, value in split(space, batch):
                shape, dtype = layout(leaf)
                array = cast(where_rows(present, as_numbers(value, (self.num_envs, *shape))), dtype)
                require(np.isfinite(array), array, "finite numbers")
                converted.append(array)
        except Mismatch as error:
            env = self.spec.name if error.row is None else f"{self.spec.name}, env {error.row}"
            raise EnvError(
                f"{env}: {field} of agent {agent!r} from {type(self).__name__}: {error}."
            ) from None
        return nest(space, iter(converted))


def where_rows(keep: np.ndarray, array: np.ndarray, other: np.ndarray | None = None) -> np.ndarray:
    """A new array: the rows of `array` where `keep`, bool (E,), and elsewhere `other` or zeros."""
    rest = np.zeros((), array.dtype) if other is None else other
    return np.where(keep.reshape(-1, *[1] * (array.ndim - 1)), array, rest)


def copied(tree: Tree) -> Tree:
    return map_tree(np.array, tree)
