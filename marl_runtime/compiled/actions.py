"""The actions of a batch, in one flat array that compiled code reads. E is the number of envs."""

from collections.abc import Mapping
from math import prod
from typing import Any

import numpy as np
from gymnasium import Space, spaces

from marl_runtime.compiled.jit.linker import compile_entry
from marl_runtime.envs.contract import AgentID
from marl_runtime.envs.trees import Tree, leaf_spaces, leaves
from marl_runtime.envs.values import LEAF_SPACES, bounds, layout


class ActionBuffer:
    """`numbers` has an (E, ...) block for each leaf of each agent's action space."""

    def __init__(self, action_spaces: Mapping[AgentID, Space], num_envs: int) -> None:
        self._spaces = action_spaces
        by_agent = [leaf_spaces(space) for space in action_spaces.values()]
        dtypes = {layout(leaf)[1] for own in by_agent for leaf in own}
        whole = all(dtype.kind != "f" for dtype in dtypes)
        dtype = np.int64 if whole else np.float32 if dtypes == {np.dtype(np.float32)} else np.float64
        self.widths = [sum(prod(layout(leaf)[0]) for leaf in own) for own in by_agent]
        self.numbers: np.ndarray = np.zeros(sum(self.widths) * num_envs, dtype)
        is_plain = all(isinstance(space, spaces.Discrete) for space in action_spaces.values())
        self.joint_shape = (len(by_agent),) if is_plain else (len(by_agent), max(self.widths))
        """Of the actions as a game's `step` gets them."""
        self._blocks: list[np.ndarray] = []
        sources, runs, limits, start = [], [], [], 0
        for agent, own in enumerate(by_agent):
            place = agent * max(self.widths)
            for leaf in own:
                shape = layout(leaf)[0]
                width, stop = prod(shape), start + prod(shape) * num_envs
                self._blocks.append(self.numbers[start:stop].reshape(num_envs, *shape))
                sources += [(agent, place + column, start + column, width) for column in range(width)]
                ranges = _ranges(leaf)
                runs += [(start + column, stop, len(ranges)) for column in range(len(ranges))]
                limits += ranges
                start, place = stop, place + width
        self.sources = np.array(sources, np.int64)
        self._checked = self.numbers, np.array(runs, np.int64), np.array(limits, dtype)
        self._fit = compile_entry(_all_within, self._checked)
        # A Dict or a Tuple always takes the slow way.
        is_flat = all(isinstance(space, LEAF_SPACES) for space in action_spaces.values())
        self._inputs = [
            (agent, block, space.dtype if is_flat else None, block.shape)
            for (agent, space), block in zip(action_spaces.items(), self._blocks, strict=False)
        ]

    def take(self, actions: Any) -> bool:
        """Copy in actions that need no conversion. False leaves them to `check_actions` and `store`."""
        if type(actions) is not dict or len(actions) != len(self._inputs):
            return False
        for agent, block, dtype, shape in self._inputs:
            action = actions.get(agent)
            if type(action) is not np.ndarray or action.dtype is not dtype or action.shape != shape:
                return False
            block[...] = action
        return self._fit(*self._checked)

    def store(self, checked: Mapping[AgentID, Tree]) -> None:
        values = (leaf for agent, space in self._spaces.items() for leaf in leaves(space, checked[agent]))
        for block, value in zip(self._blocks, values, strict=True):
            block[...] = value


def _ranges(leaf: Space) -> list[tuple[Any, Any]]:
    """Finite bounds for each number of a leaf, or one pair if they all have the same."""
    low, high = (np.broadcast_to(np.nan_to_num(side), layout(leaf)[0]).ravel() for side in bounds(leaf))
    pairs = list(zip(low.tolist(), high.tolist(), strict=True))
    return pairs[:1] if len(set(pairs)) == 1 else pairs


def _all_within(numbers: np.ndarray, runs: np.ndarray, limits: np.ndarray) -> bool:
    """Each row of `runs` is a start, a stop and a stride; that of `limits` is the least and the most."""
    fit: Any = True
    for run in range(len(runs)):
        low, high = limits[run, 0], limits[run, 1]
        if runs[run, 2] == 1:  # This loop becomes vector instructions.
            for at in range(np.uint64(runs[run, 0]), np.uint64(runs[run, 1])):
                fit &= (numbers[at] >= low) & (numbers[at] <= high)
        else:
            for at in range(runs[run, 0], runs[run, 1], runs[run, 2]):
                fit &= (numbers[at] >= low) & (numbers[at] <= high)
    return fit
