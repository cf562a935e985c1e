"""A range of envs stepped in one process. The in-process back end is one shard, and so is each worker."""

import logging
from collections.abc import Callable
from contextlib import suppress
from copy import deepcopy
from typing import Any

import numpy as np

from marl_runtime.envs.adapters import Adapter, adapt, quirks
from marl_runtime.envs.contract import AgentID, EnvSpec
from marl_runtime.envs.faults import ENV_FAILURES, env_failure
from marl_runtime.envs.values import detached
from marl_runtime.envs.vector.arrays import EnvArrays
from marl_runtime.envs.vector.carried import EnvCarrier
from marl_runtime.envs.vector.carried.carrier import layers_of
from marl_runtime.envs.vector.carried.packing import unpack
from marl_runtime.envs.vector.change_log import Change
from marl_runtime.envs.vector.probe import check_same_spaces
from marl_runtime.envs.vector.streams import SlotStreams, callers_streams_kept
from marl_runtime.envs.vector.writer import Writer
from marl_runtime.errors import UsageError, unknown_name

InfosByEnv = dict[int, dict[AgentID, Any]]
# The copies are alike, so a few are enough to show state that they carry and do not save.
_WATCHED_ENVS = 8


class Shard:
    """Every method but `close` returns a dict keyed by env index, so that shards' answers merge."""

    def __init__(self, factory: Callable[[], Any], spec: EnvSpec, storage: EnvArrays, indices: range) -> None:
        self._spec, self._storage, self._indices = spec, storage, indices
        self._range = slice(indices.start, indices.stop)
        self._writer = Writer(spec, storage, self._range)
        self._streams = {index: SlotStreams(index) for index in indices}
        self._envs: dict[int, Adapter] = {}
        self._carriers: dict[int, EnvCarrier] = {}
        """Of the envs that save state or are watched for it."""
        self._root = 0
        self._options: dict[str, Any] | None = None
        try:
            self._each("building it", lambda index: self._build(factory, index))
        except BaseException:
            self.close()
            raise

    def reset(self, root: int, options: dict[str, Any] | None) -> InfosByEnv:
        """Start in each env the episode that `storage.episodes` names."""
        self._root, self._options = root, options
        # A step that failed may have left numbers here that would fail the next check.
        for bank in self._storage.reached.banks:
            bank[:, self._range] = 0
        infos = self._each("reset()", self._begin_episode)
        self._writer.finish(self._storage.renewed)
        return {index: info for index, info in infos.items() if info}

    def step(self, only: np.ndarray | None) -> InfosByEnv:
        """Play `storage.actions` in every env, or in those where `only`, bool (E,), is true."""
        storage, envs = self._storage, self._range
        for results in (storage.rewards, storage.terminations, storage.truncations):
            results[:, envs] = 0
        storage.ended[envs] = False
        indices = self._indices if only is None else [index for index in self._indices if only[index]]
        actions = storage.actions.plain_values(envs)
        infos = self._each("step()", lambda index: self._step(index, actions[index - envs.start]), indices)
        self._writer.check_rewards()
        self._writer.finish(storage.reached)
        if np.count_nonzero(storage.is_renewed[envs]):
            self._writer.finish(storage.renewed)
        return {index: info for index, info in infos.items() if info}

    def call(self, name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[int, Any]:
        return self._each(f"{name}()", lambda index: detached(self._call(index, name, args, kwargs)))

    def get_attr(self, name: str) -> dict[int, Any]:
        return self._each(f"reading {name}", lambda index: detached(self._attribute(index, name)))

    def set_attr(self, name: str, value: Any) -> dict[int, None]:
        return self._each(f"setting {name}", lambda index: self._set_attr(index, name, value))

    def redo(self, changes: list[Change], first: np.ndarray, last: np.ndarray) -> dict[int, None]:
        """Make `changes[first[i]:last[i]]` in each env i."""

        def redo(index: int) -> None:
            for change in changes[first[index] : last[index]]:
                # A call may have suited only its own episode. `restore` checks where the envs end up.
                with suppress(Exception):
                    getattr(self, f"_{change.method}")(index, change.name, *unpack(change.arguments))

        return self._each("repeating a change", redo)

    def render(self, index: int) -> dict[int, Any]:
        if index not in self._envs:
            return {}
        # On streams of its own, so that looking at an episode does not change it.
        with callers_streams_kept(), SlotStreams(index):
            try:
                return {index: detached(self._envs[index].render())}
            except ENV_FAILURES as error:
                raise env_failure(f"{self._spec.name}, env {index}", "render()", error) from error

    def describe_carried(self) -> dict[int, tuple[bool, list[str]]]:
        return {index: (each.saves_state, each.half_savers()) for index, each in self._carriers.items()}

    def save_carried(self) -> dict[int, Any]:
        return self._each("state_dict()", lambda index: self._carriers[index].save(), self._carriers)

    def load_carried(self, states: dict[int, Any]) -> dict[int, None]:
        return self._with_carriers(EnvCarrier.load, states)

    def go_on_carrying(self, saved: dict[int, Any]) -> dict[int, list[str]]:
        return self._with_carriers(EnvCarrier.go_on, saved)

    def close(self) -> None:
        with callers_streams_kept():
            while self._envs:
                index, adapter = self._envs.popitem()
                try:
                    with self._streams[index]:
                        quirks.close(adapter.env)
                except ENV_FAILURES as error:
                    failure = env_failure(f"{self._spec.name}, env {index}", "close()", error)
                    logging.getLogger("marl_runtime").warning("%s", failure)

    def _each(self, doing: str, work: Callable[[int], Any], indices: Any = None) -> dict[int, Any]:
        """Run `work` for each env on that env's streams, naming the env in any error."""
        results = {}
        with callers_streams_kept():
            for index in self._indices if indices is None else indices:
                try:
                    with self._streams[index]:
                        results[index] = work(index)
                except ENV_FAILURES as error:
                    raise env_failure(f"{self._spec.name}, env {index}", doing, error) from error
        return results

    def _with_carriers(self, method: Callable[..., Any], arguments: dict[int, Any]) -> dict[int, Any]:
        own = [index for index in self._carriers if index in arguments]
        return self._each("load_state_dict()", lambda i: method(self._carriers[i], arguments[i]), own)

    def _build(self, factory: Callable[[], Any], index: int) -> None:
        adapter = adapt(factory())
        if index - 1 in self._envs and self._envs[index - 1].env is adapter.env:
            raise UsageError("the factory returned the same env twice. It must build a new one on each call.")
        adapter.observed_off_turn = self._spec.observed_off_turn
        self._envs[index] = adapter
        check_same_spaces(self._spec, adapter)
        carrier = EnvCarrier(adapter.env, is_watched=index < _WATCHED_ENVS)
        if carrier.saves_state or index < _WATCHED_ENVS:
            self._carriers[index] = carrier

    def _begin_episode(self, index: int) -> dict[AgentID, Any]:
        storage, env = self._storage, self._envs[index]
        if index in self._carriers:
            self._carriers[index].begin_episode()
        seed = self._streams[index].begin_episode(self._root, int(storage.episodes[index]))
        outcome = env.reset(seed, detached(self._options))
        self._writer.frame(storage.renewed, index, env, outcome, env.live)
        storage.is_renewed[index] = True
        return self._writer.infos(outcome)

    def _step(self, index: int, actions: dict[AgentID, Any]) -> dict[AgentID, Any]:
        storage, writer, env = self._storage, self._writer, self._envs[index]
        outcome = env.step({agent: actions[agent] for agent in env.movers})
        writer.frame(storage.reached, index, env, outcome, outcome.present)
        writer.results(index, outcome)
        infos = writer.infos(outcome, is_last=not env.live)
        storage.is_renewed[index] = someone_ended = len(env.live) < len(outcome.present)
        if not env.live:
            storage.ended[index] = True
            storage.episodes[index] += 1
            try:
                self._begin_episode(index)
            except ENV_FAILURES as error:
                raise env_failure("after its last step", "reset()", error) from error
        elif someone_ended:
            writer.frame(storage.renewed, index, env, outcome, env.live)
        return infos

    def _call(self, index: int, name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        return self._attribute(index, name)(*args, **kwargs)

    def _set_attr(self, index: int, name: str, value: Any) -> None:
        """On the layer that has it: a wrapper hands reading on to the env inside it, but not writing."""
        env = self._envs[index].env
        layers = [*layers_of(env), getattr(env, "unwrapped", env)]
        for layer in layers:
            if name in getattr(layer, "__dict__", ()) or hasattr(type(layer), name):
                return setattr(layer, name, deepcopy(value))
        known = {key for layer in layers for key in getattr(layer, "__dict__", ()) if not key.startswith("_")}
        raise unknown_name("attribute", name, sorted(known))

    def _attribute(self, index: int, name: str) -> Any:
        env = self._envs[index].env
        for holder in (env, getattr(env, "unwrapped", env), self._envs[index], *layers_of(env)):
            if hasattr(holder, name):
                return getattr(holder, name)
        raise UsageError(f"the env has no attribute {name!r}.")
