"""A game as a vector env."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium import spaces

from marl_runtime.compiled.game import Game
from marl_runtime.compiled.infos import ArrayInfos
from marl_runtime.compiled.outputs import PRESENT, SOMEONE_LEFT, TERMINATED, TRUNCATED, OutputReader, Outputs
from marl_runtime.envs.contract import AgentID, EnvSpec, Frame, Infos, Step, VectorEnv
from marl_runtime.envs.masks import mask_parts
from marl_runtime.envs.trees import Tree
from marl_runtime.envs.validation import check_actions, check_whole_number
from marl_runtime.envs.values import describe
from marl_runtime.errors import UsageError

_OUTPUT_NAMES = ("state", "flags", "masks")


class CompiledVectorEnv(VectorEnv):
    def __init__(self, game: Game, num_envs: int = 1, name: str = "game") -> None:
        from marl_runtime.compiled.batch import WorldBatch  # Imports Numba, which is slow.

        if not isinstance(game, Game):
            raise UsageError(f"Expected a Game, found {describe(game)}.")
        self.game = game
        self.num_envs = check_whole_number("num_envs", num_envs, 1)
        self.batch = batch = WorldBatch(game, self.num_envs, name)
        joined = spaces.Box(-np.inf, np.inf, (batch.columns.width,)) if game.state_is_joined else None
        self.spec = EnvSpec(
            name=name,
            agents=game.agents,
            observation_spaces=dict(game.observation_spaces),
            action_spaces=dict(game.action_spaces),
            state_space=game.state_space if joined is None else joined,
            state_is_joined=game.state_is_joined,
            masked_agents=frozenset(a for a, x in game.action_spaces.items() if game.mask and mask_parts(x)),
            turn_based=bool(game.turn_based),
            # The limit of a turn-based spec counts rounds, and a game's counts moves.
            max_steps=None if game.turn_based or game.max_steps is None else int(game.max_steps),
            compiled=True,
            common_reward=bool(game.common_reward),
            stock_mpe=game.stock_mpe,
        )
        self._reader = OutputReader(game, batch.columns, self.num_envs, name)
        self._numbers = {agent: number for number, agent in enumerate(game.agents)}
        self._rows = list(self._numbers.items())
        self._none_ended = np.zeros(self.num_envs, bool)
        self._all_false = self._reader.for_all(self._none_ended)
        self._reported = {name: batch.arrays[name] for name in game.infos}
        self._no_infos = ArrayInfos(self._numbers, self.num_envs, {})
        self._is_seeded = False
        # None before the first reset, and after a failure that left some envs a step ahead of others.
        self._outputs: Outputs | None = None

    def reset(
        self, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[dict[AgentID, Tree], Infos]:
        """With no seed, every env goes on to its next episode. No game reads `options`."""
        if seed is not None or not self._is_seeded:
            entropy = None if seed is None else check_whole_number("seed", seed, 0)
            self.batch.key[:] = np.random.SeedSequence(entropy).generate_state(2, np.uint64)
            self.batch.episode[:] = 0
        self._is_seeded, self._outputs = True, None
        return self._go_to(self.batch.renew()).obs, self._no_infos

    def step(self, actions: Mapping[AgentID, Tree]) -> Step:
        batch = self.batch
        if self._outputs is None or not batch.actions.take(actions):
            self.require_episodes("step")
            batch.actions.store(check_actions(self.spec, self.num_envs, actions, self.frame.acting))
        self._outputs = None
        outputs, table, ended = batch.advance()
        if batch.all_finite and not (batch.all_finite(outputs[0]) and batch.all_finite(table)):
            self._reader.refuse_non_finite(outputs[0], table)
        rewards = {}
        for agent, row in self._rows:
            rewards[agent] = table[row]
        infos = self._infos(outputs[1]) if self._reported else self._no_infos
        frame = self._reader.frame(outputs)
        if ended:
            return self._end(outputs, frame, rewards, infos)
        self.frame, self._outputs = frame, outputs
        return Step(
            frame, frame, rewards, self._all_false.copy(), self._all_false.copy(), infos, self._none_ended
        )

    def look(self) -> Frame:
        """Observe anew, after a change to `batch.arrays`."""
        self.require_episodes("look")
        return self._go_to(self.batch.look())

    def snapshot(self) -> dict[str, Any]:
        return {name: array.copy() for name, array in self._saved(self.require_episodes("snapshot")).items()}

    def restore(self, snapshot: dict[str, Any]) -> bool:
        outputs = self.batch.new_outputs()
        arrays = self._saved(outputs)
        for name, array in arrays.items():
            found = np.shape(snapshot[name]) if name in snapshot else "nothing"
            if found != array.shape:
                raise UsageError(
                    f"{self.spec.name}: the snapshot is of another env. "
                    f"Expected {name!r} of shape {array.shape}, found {found}."
                )
        for name, array in arrays.items():
            array[...] = snapshot[name]
        self._go_to(outputs)
        self._is_seeded = True
        return True

    def render(self, index: int = 0) -> np.ndarray:
        self.require_episodes("render")
        index = check_whole_number("index", index, 0, self.num_envs - 1)
        if self.game.render is None:
            raise UsageError(f"{self.spec.name} cannot be drawn. Give its Game a function render(world).")
        return self.game.render(self.batch.world(index))

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy gets worlds of its own; the compiled calls are bound to this env's."""
        snapshot = None if self._outputs is None else self.snapshot()
        return type(self), self._arguments(), snapshot

    def __setstate__(self, snapshot: dict[str, Any]) -> None:
        self.restore(snapshot)

    def _arguments(self) -> tuple[Any, ...]:
        return self.game, self.num_envs, self.spec.name

    def _go_to(self, outputs: Outputs) -> Frame:
        if self.batch.all_finite and not self.batch.all_finite(outputs[0]):
            self._reader.refuse_non_finite(outputs[0], None)
        self.frame = self._reader.frame(outputs)
        self._outputs = outputs
        return self.frame

    def _infos(self, flags: Any) -> Infos:
        arrays = {name: array.copy() for name, array in self._reported.items()}
        return ArrayInfos(self._numbers, self.num_envs, arrays, None if flags is None else flags[PRESENT])

    def _end(
        self, outputs: Outputs, reached: Frame, rewards: dict[AgentID, np.ndarray], infos: Infos
    ) -> Step:
        ends, flags, reader = self.batch.ends, outputs[1], self._reader
        ended = ends != 0
        if flags is None:
            terminations, truncations = reader.for_all(ends == TERMINATED), reader.for_all(ends == TRUNCATED)
            reached.acting = reader.for_all(~ended)
        else:
            terminations, truncations = reader.for_each(flags[TERMINATED]), reader.for_each(flags[TRUNCATED])
            ended &= ends != SOMEONE_LEFT
        return Step(reached, self._go_on(outputs, reached), rewards, terminations, truncations, infos, ended)

    def _go_on(self, outputs: Outputs, reached: Frame) -> Frame:
        return self._go_to(self.batch.renew(outputs))

    def _saved(self, outputs: Outputs) -> dict[str, np.ndarray]:
        """Views of all that changes."""
        named = {self.game.snapshot_name(name): array for name, array in self.batch.arrays.items()}
        named |= {"episode": self.batch.episode, "key": self.batch.key}
        named |= zip(_OUTPUT_NAMES, outputs, strict=True)
        return {name: _portable(array) for name, array in named.items() if name and array is not None}

    def require_episodes(self, call: str) -> Outputs:
        if self._outputs is None:
            after = ": the last call failed part of the way" if self._is_seeded else ""
            raise UsageError(f"{self.spec.name}: call reset before {call}{after}.")
        return self._outputs


class StoppingEnv(CompiledVectorEnv):
    """Stays at an episode's last moment, so that it can be looked at."""

    def _go_on(self, outputs: Outputs, reached: Frame) -> Frame:
        self.frame, self._outputs = reached, outputs
        return reached


def _portable(array: np.ndarray) -> np.ndarray:
    """A view in a type that any file format holds: complex numbers as pairs, and wide integers signed."""
    if array.dtype.kind == "c":
        return array[..., None].view(array.real.dtype)
    return array.view(f"i{array.itemsize}") if array.dtype.kind == "u" and array.itemsize > 1 else array
