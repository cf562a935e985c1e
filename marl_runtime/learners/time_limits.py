"""Which agents see a clock that has run out when their time limit strikes.

Nobody ever acts in such a frame, so its value is never fitted, and bootstrapping from it lets every other
value drift without bound. A clock is any observed number that at all truncations so far lay on one side of
all its values in the frames acted on. So it may count up or down, or be a flag of a one-hot code.
"""

import math
from collections.abc import Mapping, Sequence
from itertools import compress
from typing import Any

import numpy as np
from gymnasium import Space

from marl_runtime.buffers.columns import by_column
from marl_runtime.envs.contract import AgentID, EnvSpec, Frame, Step
from marl_runtime.envs.trees import Tree, leaf_spaces, leaves

_ACTED, _FINAL = 0, 1
_LARGEST_LEAF = 20_000  # Watching every pixel of a picture would cost as much as acting on it.


class _Ranges:
    """The least and the greatest of each number of a space: in the frames acted on, and in final ones."""

    def __init__(self, space: Space) -> None:
        self._space = space
        sizes = [math.prod(leaf.shape or ()) for leaf in leaf_spaces(space)]
        self._watched = [0 < size <= _LARGEST_LEAF for size in sizes]
        self.lows = [np.full((2, size), np.inf) for size in compress(sizes, self._watched)]
        self.highs = [-lows for lows in self.lows]

    @property
    def lie_apart(self) -> bool:
        """True before the first final frame, and false for good once it has been false."""
        pairs = zip(self.lows, self.highs, strict=True)
        return any((lows > highs[::-1]).any() for lows, highs in pairs)

    @property
    def has_final(self) -> bool:
        return any((lows[_FINAL] < np.inf).any() for lows in self.lows)

    def widen(self, kind: int, batch: Tree, rows: np.ndarray) -> None:
        if rows.any():
            watched = compress(leaves(self._space, batch), self._watched)
            for leaf, lows, highs in zip(watched, self.lows, self.highs, strict=True):
                numbers = leaf[rows].reshape(-1, lows.shape[1])
                np.minimum(lows[kind], numbers.min(0), out=lows[kind])
                np.maximum(highs[kind], numbers.max(0), out=highs[kind])


class ClockWatch:
    def __init__(self, spec: EnvSpec, agents: Sequence[AgentID], central: np.ndarray, state: bool) -> None:
        """`central` says which of the `agents` are valued by a network that sees more than they do."""
        self._agents, self._central = agents, central
        self._watched = list(spec.agents if central.any() else agents)
        spaces = [spec.observation_spaces[agent] for agent in self._watched]
        spaces += [spec.state_space] if state and spec.state_space is not None else []
        # Whoever is known to see no clock is dropped, so that after one episode this usually costs nothing.
        self._suspects = {index: _Ranges(space) for index, space in enumerate(spaces)}

    def observe(self, frame: Frame, step: Step) -> None:
        if not self._suspects:
            return
        alive = by_column(frame.alive, self._watched)
        self._widen(_ACTED, frame, alive)
        if step.current is not step.reached:
            truncated = by_column(step.truncations, self._watched)
            truncated &= ~by_column(step.terminations, self._watched)
            if truncated.any():
                self._widen(_FINAL, step.reached, truncated)
                self._suspects = {key: ranges for key, ranges in self._suspects.items() if ranges.lie_apart}

    def clocked(self) -> np.ndarray:
        """Bool, for each agent."""
        found = [index for index, ranges in self._suspects.items() if ranges.has_final and ranges.lie_apart]
        own = {self._watched[index] for index in found if index < len(self._watched)}
        return np.array([agent in own for agent in self._agents]) | (self._central & bool(found))

    def _widen(self, kind: int, frame: Frame, rows: np.ndarray) -> None:
        for index, ranges in self._suspects.items():
            if index < len(self._watched):
                ranges.widen(kind, frame.obs[self._watched[index]], rows[:, index])
            else:
                ranges.widen(kind, frame.state, np.any(rows, axis=1))

    def state_dict(self) -> dict[int, Any]:
        return {index: [*ranges.lows, *ranges.highs] for index, ranges in self._suspects.items()}

    def load_state_dict(self, state: Mapping[int, Any]) -> None:
        self._suspects = {index: self._suspects[index] for index in state}
        for index, ranges in self._suspects.items():
            for array, saved in zip([*ranges.lows, *ranges.highs], state[index], strict=True):
                array[:] = saved
