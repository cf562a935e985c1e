"""What came of each action in a replay buffer: the reward credited to it, and the frame that follows it.

That frame is where the agent next acts or ends, which in a turn-based game is several steps on. Whatever
the agent is paid until it acts again goes to this action, also after its end. The C columns are agents, or
one team. Slots are laid out as in `windows.py`.
"""

from typing import Any, NamedTuple

import numpy as np

from marl_runtime.compiled import compiled

OPEN, CONTINUES, TERMINATED, TRUNCATED, TRUNCATED_WHILE_AWAY = range(5)


class Events(NamedTuple):
    """What one step did to each column, (E, C)."""

    acted: np.ndarray
    rewards: np.ndarray
    terminated: np.ndarray
    truncated: np.ndarray
    present: np.ndarray
    """In the frame reached, like `acts_next`."""
    acts_next: np.ndarray


class Returns(NamedTuple):
    """Up to n transitions from each of some steps, summed. All are (T, B, C), and 0 where not `known`."""

    known: np.ndarray
    """The column acted, and its transition is complete."""
    rewards: np.ndarray
    steps: np.ndarray
    """What `rewards` would be if every step paid 1."""
    discounts: np.ndarray
    ahead: np.ndarray
    """How many frames later the last transition arrives; 0 if that frame has no value for it."""
    endings: np.ndarray
    """How it arrives: `CONTINUES`, `TERMINATED` and so on."""


@compiled
def _record(
    rewards: np.ndarray,
    spans: np.ndarray,
    waits: np.ndarray,
    endings: np.ndarray,
    latest: np.ndarray,
    heads: np.ndarray,
    ended: np.ndarray,
    paid: np.ndarray,
    flags: np.ndarray,
    idle_discount: float,
) -> None:
    envs, columns = latest.shape
    rows = len(rewards) // envs
    for env in range(envs):
        head = heads[env]
        for ahead in range(2 + ended[env]):  # These frames are new, or about to be written.
            endings[(head + ahead) % rows * envs + env] = OPEN
        for column in range(columns):
            acted, terminated, truncated = flags[0, env, column], flags[1, env, column], flags[2, env, column]
            present, acts_next = flags[3, env, column], flags[4, env, column]
            if acted:
                latest[env, column] = head
            row = latest[env, column]
            if ended[env]:
                latest[env, column] = -1
            if row < 0 or head - row > rows - 3:
                continue
            at = row % rows * envs + env, column
            if acted:
                rewards[at], spans[at] = paid[env, column], 1
            elif idle_discount < 0:
                rewards[at] += paid[env, column]
            else:
                rewards[at] += paid[env, column] * idle_discount ** spans[at]
                spans[at] += 1
            if endings[at] == OPEN and (terminated or truncated or acts_next):
                waits[at] = head + 1 - row
                if terminated or not truncated:
                    endings[at] = TERMINATED if terminated else CONTINUES
                else:
                    endings[at] = TRUNCATED if present else TRUNCATED_WHILE_AWAY


@compiled
def _steps_together(endings: np.ndarray, slot: int, envs: int, n: int) -> int:
    """How many of the n steps from `slot` pass before any column ends or joins, that step included."""
    for step in range(1, n):
        following = (slot + envs) % len(endings)
        for column in range(endings.shape[1]):
            if endings[slot, column] > CONTINUES or (
                (endings[slot, column] == OPEN) != (endings[following, column] == OPEN)
            ):
                return step
        slot = following
    return n


@compiled
def _sum_returns(
    rewards: np.ndarray,
    spans: np.ndarray,
    waits: np.ndarray,
    endings: np.ndarray,
    slots: np.ndarray,
    learn: np.ndarray,
    envs: int,
    n: int,
    gamma: float,
    together: bool,
    sums: np.ndarray,
    counts: np.ndarray,
) -> None:
    for t in range(learn.shape[0]):
        for b in range(learn.shape[1]):
            if not learn[t, b]:
                continue
            most = _steps_together(endings, slots[t, b], envs, n) if together else n
            for column in range(rewards.shape[1]):
                slot, discount = slots[t, b], 1.0
                for _ in range(most):
                    ending = endings[slot, column]
                    if ending == OPEN:
                        break
                    span = spans[slot, column]
                    fall = gamma if span == 1 else gamma**span
                    sums[0, t, b, column] += discount * rewards[slot, column]
                    sums[1, t, b, column] += discount * (
                        span if span == 1 or gamma == 1 else (1 - fall) / (1 - gamma)
                    )
                    discount *= fall
                    sums[2, t, b, column] = discount
                    counts[0, t, b, column] += waits[slot, column]
                    counts[1, t, b, column] = ending
                    if ending in (TERMINATED, TRUNCATED_WHILE_AWAY):
                        counts[0, t, b, column] = 0
                    if ending != CONTINUES:
                        break
                    slot = (slot + waits[slot, column] * envs) % len(rewards)


class Transitions:
    BYTES_PER_COLUMN = 13

    def __init__(self, rows: int, num_envs: int, columns: int, gamma: float, idle_steps_count: bool) -> None:
        """With `idle_steps_count`, discounting goes on while a column does not act."""
        self._gamma, self._idle_discount = gamma, gamma if idle_steps_count else -1.0
        # For each action: its reward, its steps of discount, the frames until it arrives, and how it does.
        dtypes = np.float32, np.int32, np.int32, np.int8
        self._arrays = [np.zeros((rows * num_envs, columns), dtype) for dtype in dtypes]
        self._latest = np.full((num_envs, columns), -1)  # The frame of each column's latest action.

    def abandon_episodes(self, slots: np.ndarray) -> None:
        """New episodes start at `slots`."""
        self._latest[:] = -1
        self._arrays[-1][slots] = OPEN

    def record(self, heads: np.ndarray, events: Events, ended: np.ndarray) -> None:
        """`heads` counts the frames of each env before the one that was acted on."""
        acted, rewards, *flags = events
        state = *self._arrays, self._latest, heads, ended.astype(np.int64)
        _record(
            *state, np.array(rewards, np.float64, order="C"), np.array([acted, *flags]), self._idle_discount
        )

    def returns(self, slots: np.ndarray, learn: np.ndarray, n: int, together: bool) -> Returns:
        """From the `slots` where `learn`, both (T, B). `together` makes all columns arrive at one frame."""
        envs, columns = self._latest.shape
        sums, counts = np.zeros((3, *learn.shape, columns)), np.zeros((2, *learn.shape, columns), np.int64)
        _sum_returns(*self._arrays, slots, learn, envs, n, self._gamma, together, sums, counts)
        return Returns(counts[1] != OPEN, *sums, *counts)

    def save(self, filled: int) -> dict[str, Any]:
        return {"arrays": [array[:filled] for array in self._arrays], "latest": self._latest}

    def load(self, state: dict[str, Any]) -> None:
        for array, saved in zip(self._arrays, state["arrays"], strict=True):
            array[: len(saved)] = saved
        self._latest[:] = state["latest"]
