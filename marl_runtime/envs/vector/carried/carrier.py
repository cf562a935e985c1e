"""Saves and loads what an env or a wrapper carries, and tells what a restored one has lost."""

import logging
from collections.abc import Iterable
from contextlib import suppress
from functools import partial
from types import FunctionType, MethodType
from typing import Any

from marl_runtime.envs.adapters import quirks
from marl_runtime.envs.contract import VectorEnv
from marl_runtime.envs.vector.carried.marks import is_frameworks, mark, shared_variables
from marl_runtime.envs.vector.carried.packing import pack, same, unpack

_METHODS = ("state_dict", "load_state_dict")
# Where a wrapper keeps the env inside it, an MPE env its scenario and world, a vector wrapper its function.
_LINKS = ("env", "_env", "aec_env", "scenario", "reset_callback", "world", "_function")
_MOST_NAMES_LISTED = 5


def layers_of(outermost: Any) -> list[Any]:
    """An object and the layers inside it, from the outside in."""
    layers = [outermost]
    for layer in layers:
        for linked in map(getattr(layer, "__dict__", {}).get, _LINKS):
            inner = linked.__self__ if isinstance(linked, MethodType) else linked
            is_layer = hasattr(inner, "__dict__") and not isinstance(
                inner, VectorEnv | FunctionType | partial
            )
            if is_layer and not any(inner is known for known in layers):
                layers.append(inner)
    return layers


class Carrier:
    """An object with the layers inside it. Each layer whose class has both methods saves its own state."""

    def __init__(self, outermost: Any) -> None:
        self._layers = layers_of(outermost)
        self._savers = [layer for layer in self._layers if not _missing_methods(layer)]
        self.saves_state = bool(self._savers)
        self._as_built: dict[str, str] | None = None

    def watch(self) -> None:
        """Call it before the first episode. What then never changes, like a process id, is not carried."""
        if self._as_built is None:
            self._as_built = self._marks()

    def half_savers(self) -> list[str]:
        """A sentence for each layer that has only one of the two methods."""
        return [
            f"{type(layer).__name__} has no {missing[0]}(), so its state is not saved with a run."
            for layer in self._layers
            if len(missing := _missing_methods(layer)) == 1
        ]

    def state(self) -> list[Any]:
        return [pack(layer.state_dict(), f"{type(layer).__name__}.state_dict()") for layer in self._savers]

    def load(self, state: list[Any] | None) -> None:
        """A state from other layers is passed over, and `lost` says so."""
        if state is not None and len(state) == len(self._savers):
            for layer, packed in zip(self._savers, state, strict=True):
                layer.load_state_dict(unpack(packed))

    def changed(self) -> dict[str, str]:
        """By name, the marks that are not what `watch` saw."""
        before = self._as_built or {}
        return {name: now for name, now in self._marks().items() if now != before.get(name)}

    def lost(self, state: list[Any], marks: dict[str, str]) -> list[str]:
        """The names of what is not as it was when `state` and `marks` were taken."""
        if len(state) != len(self._savers):
            return [f"what {type(self._layers[0]).__name__}.state_dict() holds"]
        now = self._marks() if marks else {}
        return [name for name, saved in marks.items() if now.get(name) != saved]

    def _marks(self) -> dict[str, str]:
        """Of the variables that nobody saves."""
        return {
            f"{type(layer).__name__}.{name}": mark(value, self._layers)
            for layer in self._layers
            if _missing_methods(layer)
            for name, value in self._variables(layer).items()
        }

    def _variables(self, layer: Any) -> dict[str, Any]:
        if isinstance(layer, VectorEnv):
            if not layer.snapshot.__module__.startswith("marl_runtime."):
                return {}  # It saves itself in a way of its own.
            if is_frameworks(type(layer)):
                return {"function": vars(layer).get("_function")}
            return vars(layer) | dict.fromkeys(("frame", "spec", "_carrier"))
        return vars(layer)


class EnvCarrier(Carrier):
    """For a plain env. Its episodes are replayed, so it needs the state that each of them began with."""

    def __init__(self, env: Any, is_watched: bool) -> None:
        super().__init__(env)
        self._unread = quirks.unread_variables(env)
        self._is_watched = is_watched
        if is_watched:
            self.watch()
        self._starts: list[Any] = []
        """The states before the previous episode and before the open one."""

    def begin_episode(self) -> None:
        if self._starts:
            self._starts = [self._starts[-1], self.state()]
            return
        self._starts = [None, None]
        with suppress(AttributeError):  # It reads what the first reset sets, so there is nothing yet to keep.
            self._starts = [self.state()] * 2

    def save(self) -> dict[str, Any]:
        marks = self.changed() if self._is_watched else {}
        return {"starts": self._starts, "state": self.state(), "marks": marks}

    def go_on(self, saved: dict[str, Any]) -> list[str]:
        """After the open episode's replay. Returns the names of what is lost."""
        self._starts = saved["starts"]
        # Loading may rebuild the world, so only if the state was changed from outside during the episode.
        if not same(self.state(), saved["state"]):
            self.load(saved["state"])
        return self.lost(saved["state"], saved["marks"])

    def _variables(self, layer: Any) -> dict[str, Any]:
        variables = shared_variables(layer) | getattr(layer, "__dict__", {})
        return {name: value for name, value in variables.items() if name not in self._unread}


def warn_of_lost_state(name: str, lost: Iterable[str]) -> None:
    if names := list(dict.fromkeys(lost)):
        rest = len(names) - _MOST_NAMES_LISTED
        logging.getLogger("marl_runtime").warning(
            "%s carries state between episodes that was not saved, and starts over: %s. If that bears on "
            "the episodes, as a curriculum does, the run will differ from one that was never stopped. "
            "To keep it, give the class state_dict() and load_state_dict(state).",
            name,
            ", ".join(names[:_MOST_NAMES_LISTED]) + f" and {rest} more" * (rest > 0),
        )


def _missing_methods(layer: Any) -> list[str]:
    # On the class, because wrappers hand on the attributes that they lack.
    return [name for name in _METHODS if not callable(getattr(type(layer), name, None))]
