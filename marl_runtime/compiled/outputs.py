"""What compiled code writes for a moment of all envs, and how that is read as a `Frame`.

E is the number of envs, and A that of agents.
"""

from collections.abc import Iterator
from itertools import accumulate, pairwise
from math import prod
from typing import Any, TypeAlias

import numpy as np
from gymnasium import Space, spaces

from marl_runtime.compiled.game import Game
from marl_runtime.envs.contract import AgentID, Flags, Frame
from marl_runtime.envs.masks import mask_parts
from marl_runtime.envs.trees import Tree, leaf_spaces, nest
from marl_runtime.envs.values import Mismatch, bounds, cast, layout, require
from marl_runtime.errors import EnvError

PRESENT, TERMINATED, TRUNCATED, ACTING = range(4)
"""The rows of the flags. The middle two, `SOMEONE_LEFT` and 0 also say how an env's step ended."""
SOMEONE_LEFT = 3

Outputs: TypeAlias = tuple[np.ndarray, Any, Any]
"""Float32 values (E, all observations and the state), bool flags (4, A, E) and bool masks (E, all choices).

The flags are None where all agents always act, and the masks where the game has none.
"""
_FLOAT32 = np.dtype(np.float32)


def flat_size(space: Space) -> int:
    return sum(prod(layout(leaf)[0]) for leaf in leaf_spaces(space))


class OutputLayout:
    """Which columns are whose."""

    def __init__(self, game: Game) -> None:
        self.edges = [0, *accumulate(map(flat_size, game.observation_spaces.values()))]
        self.width = self.edges[-1] + (0 if game.state_space is None else flat_size(game.state_space))
        choices = [mask_parts(space) for space in game.action_spaces.values()]
        self.mask_edges = [0, *accumulate(map(sum, choices))]
        self.choice_edges = [0, *accumulate(size for own in choices for size in own)]
        self.has_masks = game.mask is not None and self.mask_edges[-1] > 0


class OutputReader:
    """All that a step can reuse is made once: at 128 envs, Python's share is as large as the rules'."""

    def __init__(self, game: Game, columns: OutputLayout, num_envs: int, name: str) -> None:
        self._game, self._num_envs, self._name, self._agents = game, num_envs, name, game.agents
        self._starts = columns.edges
        self._columns = [
            (agent, np.s_[:, start:stop])
            for agent, (start, stop) in zip(self._agents, pairwise(columns.edges), strict=True)
        ]
        self._mask_columns = {
            agent: np.s_[:, start:stop]
            for agent, (start, stop) in zip(self._agents, pairwise(columns.mask_edges), strict=True)
            if stop > start
        }
        self.all_true = self.for_all(np.ones(num_envs, bool))
        legal = np.broadcast_to(True, (num_envs, columns.mask_edges[-1]))
        self._all_legal = self._masks(legal)
        self._is_joined = game.state_is_joined
        self._is_plain = not (game.has_roll or columns.has_masks or game.state) and all(
            isinstance(space, spaces.Box) and space.dtype == _FLOAT32 and len(space.shape) == 1
            for space in game.observation_spaces.values()
        )

    def frame(self, outputs: Outputs) -> Frame:
        """Float32 observations are views of the values."""
        if not self._is_plain:
            return self._any_frame(*outputs)
        values, obs = outputs[0], {}
        for agent, columns in self._columns:
            obs[agent] = values[columns]
        state = values if self._is_joined else None
        return Frame(obs, self.all_true.copy(), self.all_true.copy(), self._all_legal.copy(), state)

    def for_all(self, flags: np.ndarray) -> Flags:
        flags.setflags(write=False)
        return dict.fromkeys(self._agents, flags)

    def for_each(self, flags: np.ndarray) -> Flags:
        return dict(zip(self._agents, flags, strict=False))

    def refuse_non_finite(self, values: np.ndarray, rewards: np.ndarray | None) -> None:
        parts = {f"observation of agent {agent!r}": values[columns] for agent, columns in self._columns}
        parts["state"] = values[:, self._starts[-1] :]
        if rewards is not None:
            parts |= {f"reward of agent {agent!r}": own for agent, own in self.for_each(rewards).items()}
        for what, numbers in parts.items():
            try:
                require(np.isfinite(numbers), numbers, "finite numbers")
            except Mismatch as error:
                raise self._fault(what, error) from None

    def _any_frame(self, values: np.ndarray, flags: Any, masks: Any) -> Frame:
        alive, acting = self.all_true.copy(), self.all_true.copy()
        if flags is not None:
            alive, acting = self.for_each(flags[PRESENT]), self.for_each(flags[ACTING])
        obs = {
            agent: self._tree(space, values, start, alive[agent], agent)
            for (agent, space), start in zip(
                self._game.observation_spaces.items(), self._starts, strict=False
            )
        }
        state = self._game.state_space
        if state is not None:
            state = self._tree(state, values, self._starts[-1], self.all_true[self._agents[0]], None)
        return Frame(
            obs, alive, acting, self._all_legal.copy() if masks is None else self._masks(masks), state
        )

    def _masks(self, masks: np.ndarray) -> dict[AgentID, Any]:
        own = {agent: masks[columns] for agent, columns in self._mask_columns.items()}
        return dict.fromkeys(self._agents) | own

    def _tree(self, space: Space, values: np.ndarray, start: int, present: np.ndarray, agent: Any) -> Tree:
        try:
            return nest(space, self._leaves(space, values, start, present))
        except Mismatch as error:
            raise self._fault(
                "state" if agent is None else f"observation of agent {agent!r}", error
            ) from None

    def _leaves(self, space: Space, values: np.ndarray, start: int, present: np.ndarray) -> Iterator[Any]:
        for leaf in leaf_spaces(space):
            shape, dtype = layout(leaf)
            array = cast(values[:, start : start + prod(shape)].reshape(self._num_envs, *shape), dtype)
            if not isinstance(leaf, spaces.Box):
                low, high = bounds(leaf)
                fits = ((array >= low) & (array <= high)) | ~present.reshape(-1, *[1] * len(shape))
                if not fits.all():
                    require(fits, array, f"a value in {leaf}")
            start += prod(shape)
            yield array

    def _fault(self, what: str, error: Mismatch) -> EnvError:
        return EnvError(f"{self._name}, env {error.row}: {what}: {error}.")
