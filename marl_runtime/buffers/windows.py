"""Which runs of steps a replay buffer can serve, and how likely each is to be drawn.

Each env fills its own ring of frames. The frame after a step is what that step reached, so an episode of
n steps takes n + 1 frames. Frame `row` of env `e` lies in slot `row * E + e`. An episode is cut into
windows of `length` steps, and each window's priority is a leaf of a sum tree, at its first slot.
"""

from typing import Any, NamedTuple

import numpy as np

from marl_runtime.compiled import compiled


@compiled
def _assign(tree: np.ndarray, slot: int, priority: float) -> None:
    node = len(tree) // 2 + slot
    tree[node] = priority
    while node > 1:
        node //= 2
        tree[node] = tree[2 * node] + tree[2 * node + 1]


@compiled
def _assign_all(tree: np.ndarray, slots: np.ndarray, priorities: np.ndarray) -> None:
    for index in range(len(slots)):
        _assign(tree, slots[index], priorities[index])


@compiled
def _find(tree: np.ndarray, fractions: np.ndarray) -> np.ndarray:
    slots = np.empty(len(fractions), np.int64)
    for index in range(len(fractions)):
        node, mass = 1, fractions[index] * tree[1]
        while node < len(tree) // 2:
            node *= 2
            # Rounding must never lead into an empty branch.
            if mass >= tree[node] and tree[node + 1] > 0:
                mass -= tree[node]
                node += 1
        slots[index] = node - len(tree) // 2
    return slots


@compiled
def _advance(
    heads: np.ndarray,
    elapsed: np.ndarray,
    spans: np.ndarray,
    tree: np.ndarray,
    tally: np.ndarray,
    ended: np.ndarray,
    length: int,
    priority: float,
) -> np.ndarray:
    envs = len(heads)
    rows = len(spans) // envs
    slots = np.empty((3, envs), np.int64)
    for env in range(envs):
        for frame, ahead in enumerate((0, 1, 1 + ended[env])):
            slots[frame, env] = slot = (heads[env] + ahead) % rows * envs + env
            if ahead and spans[slot, 1]:
                spans[slot, 1] = 0
                _assign(tree, slot, 0.0)
        steps = elapsed[env] % length + 1
        if steps == length or ended[env]:
            first = (heads[env] + 1 - steps) % rows * envs + env
            spans[first, 0], spans[first, 1] = elapsed[env] + 1 - steps, steps
            _assign(tree, first, priority)
            tally[0], tally[1], tally[2] = tally[0] + 1, tally[1] + steps, max(tally[2], steps)
        heads[env] += 1 + ended[env]
        elapsed[env] = 0 if ended[env] else elapsed[env] + 1
    return slots


class Drawn(NamedTuple):
    """B windows, each after its burn-in."""

    starts: np.ndarray
    """The slot at which each begins, burn-in included."""
    lengths: np.ndarray
    learn: np.ndarray
    """Bool (T, B): neither burn-in nor padding."""
    firsts: np.ndarray
    priorities: np.ndarray


class Windows:
    BYTES_PER_SLOT = 24

    def __init__(self, rows: int, num_envs: int, length: int, burn_in: int) -> None:
        self.rows, self.num_envs, self.length, self.burn_in = rows, num_envs, length, burn_in
        self.heads = np.zeros(num_envs, np.int64)
        """Frames written so far, less one."""
        self._elapsed = np.zeros(num_envs, np.int64)
        self._spans = np.zeros((rows * num_envs, 2), np.int32)  # Steps before a window, and in it.
        self._tree = np.zeros(2 * rows * num_envs)
        self._tally = np.zeros(3, np.int64)  # Windows so far, their steps, and those of the longest.
        self._top_priority = 1.0

    @property
    def is_empty(self) -> bool:
        return bool(self._tree[1] == 0)

    @property
    def usual_length(self) -> float:
        """The mean so far, but at least half the longest, since a batch is padded to its longest window."""
        windows, steps, longest = self._tally.tolist()
        return max(steps / windows, longest / 2)

    @property
    def filled_slots(self) -> int:
        return min(int(self.heads.max()) + 1, self.rows) * self.num_envs

    @property
    def current_slots(self) -> np.ndarray:
        return self.heads % self.rows * self.num_envs + np.arange(self.num_envs)

    def advance(self, ended: np.ndarray) -> np.ndarray:
        """Take one step in every env. (3, E): the slots that it left, reached, and goes on from."""
        state = self.heads, self._elapsed, self._spans, self._tree, self._tally
        return _advance(*state, ended.astype(np.int64), self.length, self._top_priority)

    def abandon_episodes(self) -> None:
        """Skip a frame, so that a new episode can start where the open one broke off."""
        self.heads += 1
        self._elapsed[:] = 0
        self._spans[self.current_slots, 1] = 0
        _assign_all(self._tree, self.current_slots, np.zeros(self.num_envs))

    def draw(self, fractions: np.ndarray) -> Drawn:
        """One window for each uniform number in [0, 1)."""
        firsts = _find(self._tree, fractions)
        row, env = np.divmod(firsts, self.num_envs)
        before, steps = self._spans[firsts].T
        not_overwritten = self.rows - 1 - (self.heads[env] - row) % self.rows
        burn_in = np.minimum(np.minimum(before, self.burn_in), not_overwritten)
        last = burn_in + steps
        t = np.arange(last.max())[:, None]
        starts, learn = self.later(firsts, -burn_in), (t >= burn_in) & (t < last)
        return Drawn(starts, last, learn, firsts, self._tree[len(self._spans) + firsts])

    def later(self, slots: np.ndarray, frames: np.ndarray) -> np.ndarray:
        """The slots that many frames on, in the same envs."""
        return (slots + frames * self.num_envs) % len(self._spans)

    def runs(self, starts: np.ndarray, lengths: np.ndarray) -> np.ndarray:
        """The slots of runs of steps, (T + 1, B). A short run repeats its last frame."""
        return self.later(starts, np.minimum(np.arange(lengths.max() + 1)[:, None], lengths))

    def prioritise(self, firsts: np.ndarray, priorities: np.ndarray) -> None:
        _assign_all(self._tree, firsts, priorities)
        self._top_priority = max(self._top_priority, float(priorities.max()))

    def state_dict(self) -> dict[str, Any]:
        filled, leaves = self.filled_slots, self._tree[len(self._spans) :]
        arrays = [self.heads, self._elapsed, self._spans[:filled], leaves[:filled]]
        return {"arrays": arrays, "tally": self._tally, "top_priority": self._top_priority}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.heads[:], self._elapsed[:], spans, priorities = state["arrays"]
        self._spans[: len(spans)] = spans
        _assign_all(self._tree, np.arange(len(priorities)), priorities)
        self._tally[:], self._top_priority = state["tally"], state["top_priority"]
