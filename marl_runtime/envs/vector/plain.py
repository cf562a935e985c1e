"""The vector env over plain Python envs, on any back end."""

import logging
import secrets
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from marl_runtime.envs.contract import AgentID, Frame, Infos, Step, VectorEnv
from marl_runtime.envs.infos import SparseInfos
from marl_runtime.envs.trees import Tree, leaves
from marl_runtime.envs.validation import check_actions, check_whole_number
from marl_runtime.envs.values import detached
from marl_runtime.envs.vector.action_log import ActionLog, fingerprint
from marl_runtime.envs.vector.arrays import by_agent
from marl_runtime.envs.vector.backends import Backend
from marl_runtime.envs.vector.carried import warn_of_lost_state
from marl_runtime.envs.vector.change_log import ChangeLog, PendingChanges
from marl_runtime.errors import EnvError, UsageError


class PlainVectorEnv(VectorEnv):
    def __init__(self, backend: Backend) -> None:
        self._backend, self._storage = backend, backend.storage
        self.spec, self.workers, self.num_envs = backend.spec, backend.workers, len(backend.storage.ended)
        self._root: int | None = None
        self._work: Callable[[], None] | None = None
        self._options: dict[str, Any] | None = None
        self._history = ActionLog(self._storage)
        self._changes = ChangeLog()
        # False before the first reset, and after a failure that left some envs a step ahead of others.
        self._in_step = False
        self.carries_state, half_savers = backend.run("describe_carried")[0]
        for sentence in half_savers:
            logging.getLogger("marl_runtime").warning("%s", sentence)

    def reset(
        self, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[dict[AgentID, Tree], Infos]:
        """Without a seed, go on to each env's next episode. `options` hold until the next `reset`."""
        if seed is None and self._root is not None:
            infos = self._start(self._root, self._storage.episodes + 1, options)
        else:
            root = secrets.randbits(63) if seed is None else check_whole_number("seed", seed, 0)
            infos = self._start(root, 0, options)
        self._changes.time += 1
        return self.frame.obs, infos

    def step(self, actions: Mapping[AgentID, Tree]) -> Step:
        self._require_episodes("step")
        spec, storage = self.spec, self._storage
        if not storage.actions.store_if_plain(actions):
            acting = np.where(storage.is_renewed, storage.renewed.acting, storage.reached.acting)
            for agent, action in check_actions(
                spec, self.num_envs, actions, by_agent(spec.agents, acting)
            ).items():
                storage.actions.store(agent, leaves(spec.action_spaces[agent], action))
        infos = self._advance(None)
        self._changes.time += 1
        reached = storage.reached.frame([bank.copy() for bank in storage.reached.banks])
        self.frame = self._current() if np.count_nonzero(storage.is_renewed) else reached
        return Step(
            reached=reached,
            current=self.frame,
            rewards=by_agent(spec.agents, storage.rewards.copy()),
            terminations=by_agent(spec.agents, storage.terminations.copy()),
            truncations=by_agent(spec.agents, storage.truncations.copy()),
            infos=infos,
            ended=storage.ended.copy(),
        )

    def snapshot(self) -> dict[str, Any]:
        """The latest episodes' seeds and actions, changes from outside, and each `state_dict`."""
        self._require_episodes("snapshot")
        return {
            "layout": self._layout(),
            "root": self._root,
            "options": detached(self._options),
            "episodes": self._storage.episodes.copy(),
            "lengths": self._history.lengths.copy(),
            "actions": self._history.actions(),
            "fingerprint": self._fingerprint(),
            "previous": self._history.previous(),
            "changes": self._changes.state_dict(),
            "carried": self._run("save_carried"),
        }

    def restore(self, snapshot: dict[str, Any]) -> bool:
        if snapshot.get("layout") != self._layout():
            raise UsageError(
                f"{self.spec.name}: expected a snapshot of {self._layout()}, "
                f"found one of {snapshot.get('layout', 'another kind of env')}."
            )
        carried = snapshot.get("carried", {})
        if self.carries_state and not carried:
            warn_of_lost_state(self.spec.name, ["what its state_dict() holds"])
        self._load_changes(snapshot)
        if snapshot["actions"] is not None and self._goes_on(snapshot, carried):
            return True
        self._redo_changes(0)
        self._run("load_carried", {index: saved["state"] for index, saved in carried.items()})
        self._start(snapshot["root"], snapshot["episodes"] + 1, snapshot["options"])
        return False

    def render(self, index: int = 0) -> Any:
        index = check_whole_number("index", index, 0, self.num_envs - 1)
        self._require_episodes("render")
        return self._run("render", index)[index]

    def call(self, name: str, /, *args: Any, **kwargs: Any) -> list[Any]:
        if name in ("reset", "step", "close"):
            raise UsageError(f"Use the vector env's own {name}(), which keeps its frames right.")
        return self._change("call", name, args, kwargs)

    def get_attr(self, name: str) -> list[Any]:
        return list(self._run("get_attr", name).values())

    def set_attr(self, name: str, value: Any) -> None:
        self._change("set_attr", name, value)

    def meanwhile(self, work: Callable[[], None]) -> None:
        self._work = work

    def close(self) -> None:
        self._backend.close()

    def _change(self, method: str, name: str, *arguments: Any) -> list[Any]:
        results = list(self._run(method, name, *arguments).values())
        replayed_steps = int((self._history.lengths + self._history.previous_lengths).max())
        self._changes.record(method, name, arguments, replayed_steps)
        self.outside_changes += 1
        return results

    def _load_changes(self, snapshot: dict[str, Any]) -> None:
        own, self._changes = self._changes, ChangeLog()
        if "changes" in snapshot:
            self._changes.load_state_dict(snapshot["changes"])
        self._pending = PendingChanges(self._changes, own, self.num_envs)
        if self._changes.unrecorded:
            logging.getLogger("marl_runtime").warning(
                "%s: what was done through %s is not done again, because the arguments were too large or not "
                "plain values. If it changed the env, episodes will differ from those of an unbroken run.",
                self.spec.name,
                ", ".join(self._changes.unrecorded),
            )
        if self._root is None and any(change.method == "call" for change in self._changes.changes):
            self._start(snapshot["root"], 0, snapshot["options"])  # A method may read what `reset` sets.

    def _redo_changes(self, steps_ago: Any) -> None:
        """Bring each env up to what had been done to it `steps_ago`, (E,), before the snapshot."""
        if due := self._pending.take(steps_ago):
            self._run("redo", *due)

    def _run(self, method: str, *args: Any) -> dict[int, Any]:
        self._require_open()
        return self._backend.run(method, *args)

    def _require_open(self) -> None:
        if self._backend.closed:
            raise UsageError(f"{self.spec.name}: the vector env is closed. Make a new one.")

    def _require_episodes(self, method: str) -> None:
        self._require_open()
        if not self._in_step:
            after = "" if self._root is None else ": the last call failed part of the way"
            raise UsageError(f"{self.spec.name}: call reset() before {method}(){after}.")

    def _start(self, root: int, episodes: Any, options: dict[str, Any] | None) -> Infos:
        self._root, self._options, self._in_step = root, detached(options), False
        self._storage.episodes[:] = episodes
        infos = self._run("reset", root, self._options)
        self._history.clear()
        self.frame = self._current()
        self._in_step = True
        return SparseInfos(self.spec, self.num_envs, infos)

    def _advance(self, only: np.ndarray | None) -> Infos:
        self._in_step = False
        work, self._work = self._work, None
        infos = self._backend.step(only, work)
        self._history.record(only)
        self._in_step = True
        return SparseInfos(self.spec, self.num_envs, infos)

    def _current(self) -> Frame:
        return self._storage.renewed.frame(self._storage.copy_current())

    def _goes_on(self, snapshot: dict[str, Any], carried: dict[int, Any]) -> bool:
        """Play each open episode again, and see if that leads to the same place."""
        lengths, previous = snapshot["lengths"], snapshot.get("previous")
        # The episode before leaves behind what any episode would, so what then still differs was carried.
        repeats = not previous or not previous["lengths"].any() or self._repeats_previous(snapshot, carried)
        self._redo_changes(lengths + 1)
        self._run("load_carried", {index: saved["starts"][1] for index, saved in carried.items()})
        if not self._replay(snapshot, snapshot["episodes"], lengths, np.zeros_like(lengths)):
            return False
        self._redo_changes(0)
        self.frame = self._current()
        if self._fingerprint() != snapshot["fingerprint"]:
            return False
        if previous:
            self._history.recall(snapshot["actions"], previous)
        lost = [name for names in self._run("go_on_carrying", carried).values() for name in names]
        if not (lost or repeats or self.carries_state):
            lost = ["whatever made its last episode pay otherwise when it was played again"]
        warn_of_lost_state(self.spec.name, lost)
        return True

    def _repeats_previous(self, snapshot: dict[str, Any], carried: dict[int, Any]) -> bool:
        previous = snapshot["previous"]
        had_one = previous["lengths"] > 0
        self._redo_changes(snapshot["lengths"] + previous["lengths"] + 1)
        self._run("load_carried", {index: saved["starts"][0] for index, saved in carried.items()})
        played = self._replay(
            snapshot, snapshot["episodes"] - had_one, previous["lengths"], snapshot["lengths"]
        )
        returns = self._history.previous_returns
        return played and np.array_equal(returns[:, had_one], previous["returns"][:, had_one])

    def _replay(
        self, snapshot: dict[str, Any], episodes: np.ndarray, lengths: np.ndarray, ago: np.ndarray
    ) -> bool:
        """Play the `lengths` steps of `episodes` that ended `ago` steps back; all three are (E,)."""
        self._start(snapshot["root"], episodes, snapshot["options"])
        for steps_left in range(int(lengths.max()), 0, -1):
            playing = lengths >= steps_left
            envs = np.flatnonzero(playing)
            self._redo_changes(ago + np.minimum(steps_left, lengths + 1))
            for bank, played in zip(self._storage.actions.banks, snapshot["actions"], strict=True):
                bank[:, envs] = played[-steps_left - ago[envs], :, envs].swapaxes(0, 1)
            try:
                self._advance(playing)
            except EnvError:
                if self._backend.closed:
                    raise
                # An env that has gone another way may refuse the recorded actions.
                return False
        return True

    def _fingerprint(self) -> str:
        return fingerprint([*self._storage.copy_current(), self._storage.episodes, self._history.returns])

    def _layout(self) -> str:
        shapes = [(bank.shape[0], *bank.shape[2:]) for bank in self._storage.actions.banks]
        return f"{self.num_envs} envs of {len(self.spec.agents)} agents with actions {shapes}"
