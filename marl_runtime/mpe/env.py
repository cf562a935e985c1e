"""A compiled scenario as a vector env."""

from collections.abc import Mapping
from itertools import pairwise
from typing import Any

import numpy as np
from gymnasium import spaces

from marl_runtime.envs.contract import AgentID, EnvSpec, Flags, Frame, Infos, Step, VectorEnv
from marl_runtime.envs.masks import mask_parts
from marl_runtime.envs.trees import Tree
from marl_runtime.envs.validation import check_actions, check_whole_number
from marl_runtime.errors import UsageError
from marl_runtime.mpe.infos import LazyInfos
from marl_runtime.mpe.layout import TERMINATED, TRUNCATED
from marl_runtime.mpe.picture import draw
from marl_runtime.mpe.scenario import Scenario


class CompiledEnv(VectorEnv):
    """Each agent's observations are a view of its columns of the frame's state."""

    def __init__(
        self, scenario: Scenario, num_envs: int = 1, name: str = "scenario", stock_mpe: bool = False
    ) -> None:
        from marl_runtime.mpe.batch import WorldBatch  # Imports Numba, which is slow.

        self.scenario = scenario
        self.num_envs = check_whole_number("num_envs", num_envs, 1)
        self._batch = WorldBatch(scenario, self.num_envs, name)
        self._started = False
        agents: tuple[AgentID, ...] = tuple(agent.name for agent in scenario.agents)
        spans = dict(zip(agents, pairwise([0, *self._batch.edges.tolist()]), strict=True))
        for agent, (start, stop) in spans.items():
            if start == stop:
                raise UsageError(f"{name}: observe gives agent {agent!r} no values.")
        self.spec = EnvSpec(
            name=name,
            agents=agents,
            observation_spaces={agent: _unbounded(stop - start) for agent, (start, stop) in spans.items()},
            action_spaces=dict(zip(agents, self._batch.action_spaces, strict=True)),
            state_space=_unbounded(int(self._batch.edges[-1])),
            state_is_joined=True,
            stock_mpe=stock_mpe,
            max_steps=int(scenario.max_cycles),
            compiled=True,
        )
        # All that a step can reuse is made here: at 128 envs, Python's share is as large as the physics'.
        self._columns = [(agent, np.s_[:, start:stop]) for agent, (start, stop) in spans.items()]
        self._rows = [(agent, row) for row, agent in enumerate(agents)]
        self._inputs = [
            (agent, buffer, buffer.dtype, buffer.shape)
            for agent, buffer in zip(agents, self._batch.action_buffers, strict=True)
        ]
        self._none_ended = _read_only(np.zeros(self.num_envs, bool))
        self._all_true = self._for_all(np.ones(self.num_envs, bool))
        self._all_false = self._for_all(self._none_ended)
        widths = {agent: sum(mask_parts(space)) for agent, space in self.spec.action_spaces.items()}
        self._all_legal = {
            agent: np.broadcast_to(True, (self.num_envs, width)) if width else None
            for agent, width in widths.items()
        }
        self._own_reward_rows = {agent: len(agents) + row for agent, row in self._rows}
        self._no_infos = LazyInfos(self._own_reward_rows, self.num_envs)

    def reset(
        self, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[dict[AgentID, Tree], Infos]:
        """With no seed, every env goes on to its next episode. As in mpe2, no scenario reads `options`."""
        if seed is not None or not self._started:
            entropy = None if seed is None else check_whole_number("seed", seed, 0)
            self._batch.key[:] = np.random.SeedSequence(entropy).generate_state(2, np.uint64)
            self._batch.worlds.episode[:] = 0
        self.frame = self._frame(self._batch.restart())
        self._started = True
        return self.frame.obs, self._no_infos

    def step(self, actions: Mapping[AgentID, Tree]) -> Step:
        if not (self._started and self._take(actions)):
            self._require_reset("step")
            checked = check_actions(self.spec, self.num_envs, actions, self._all_true)
            for agent, buffer, _, _ in self._inputs:
                buffer[...] = checked[agent]
        state, table, ended = self._batch.advance()
        rewards = {}
        for agent, row in self._rows:
            rewards[agent] = table[row]
        infos = self._no_infos
        if self.scenario.original_rules:
            infos = LazyInfos(self._own_reward_rows, self.num_envs, table)
        if ended:
            return self._end_episodes(state, rewards, infos)
        self.frame = frame = self._frame(state)
        return Step(
            frame, frame, rewards, self._all_false.copy(), self._all_false.copy(), infos, self._none_ended
        )

    def snapshot(self) -> dict[str, Any]:
        self._require_reset("snapshot")
        return {name: np.array(array) for name, array in self._arrays(self.frame.state).items()}

    def restore(self, snapshot: dict[str, Any]) -> bool:
        state = np.empty((self.num_envs, self._batch.edges[-1]), np.float32)
        arrays = self._arrays(state)
        for name, array in arrays.items():
            found = np.shape(snapshot[name]) if name in snapshot else "nothing"
            if found != array.shape:
                raise UsageError(
                    f"{self.spec.name}: the snapshot is of another env. "
                    f"Expected {name!r} of shape {array.shape}, found {found}."
                )
        for name, array in arrays.items():
            array[...] = snapshot[name]
        self.frame = self._frame(state)
        self._started = True
        return True

    def render(self, index: int = 0) -> np.ndarray:
        self._require_reset("render")
        index = check_whole_number("index", index, 0, self.num_envs - 1)
        worlds = self._batch.worlds
        return draw(self.scenario, worlds.pos[index], worlds.message[index], worlds.memory[index])

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy gets worlds of its own; the compiled calls are bound to this env's."""
        snapshot = self.snapshot() if self._started else None
        return type(self), (self.scenario, self.num_envs, self.spec.name), snapshot

    def __setstate__(self, snapshot: dict[str, Any]) -> None:
        self.restore(snapshot)

    def _take(self, actions: Any) -> bool:
        """Copy in actions that need no conversion. False leaves them to `check_actions`."""
        if type(actions) is not dict or len(actions) != len(self._inputs):
            return False
        for agent, buffer, dtype, shape in self._inputs:
            action = actions.get(agent)
            if type(action) is not np.ndarray or action.dtype is not dtype or action.shape != shape:
                return False
            buffer[...] = action
        return self._batch.actions_fit()

    def _frame(self, state: np.ndarray) -> Frame:
        obs = {}
        for agent, columns in self._columns:
            obs[agent] = state[columns]
        return Frame(obs, self._all_true.copy(), self._all_true.copy(), self._all_legal.copy(), state)

    def _end_episodes(self, state: np.ndarray, rewards: dict[AgentID, np.ndarray], infos: Infos) -> Step:
        ends = self._batch.ends
        terminations, truncations = self._for_all(ends == TERMINATED), self._for_all(ends == TRUNCATED)
        ended = ends != 0
        reached = self._frame(state)
        reached.acting = self._for_all(~ended)
        self.frame = self._frame_after(reached)
        return Step(reached, self.frame, rewards, terminations, truncations, infos, ended)

    def _frame_after(self, reached: Frame) -> Frame:
        return self._frame(self._batch.restart(reached.state))

    def _for_all(self, flags: np.ndarray) -> Flags:
        return dict.fromkeys(self.spec.agents, _read_only(flags))

    def _arrays(self, state: Any) -> dict[str, np.ndarray]:
        """All that changes, with points as pairs of floats, which any file format holds."""
        worlds = self._batch.worlds
        pairs = {name: getattr(worlds, name)[..., None].view(np.float64) for name in ("pos", "vel")}
        words = {"stream": worlds.stream.view(np.int64), "key": self._batch.key.view(np.int64)}
        return worlds._asdict() | pairs | words | {"state": state}

    def _require_reset(self, call: str) -> None:
        if not self._started:
            raise UsageError(f"{self.spec.name}: call reset before {call}.")


def _unbounded(size: int) -> spaces.Box:
    return spaces.Box(-np.inf, np.inf, (size,), np.float32)


def _read_only(array: np.ndarray) -> np.ndarray:
    array.setflags(write=False)
    return array
