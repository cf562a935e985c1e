"""Past steps of every env, for off-policy learners. Each observation is stored once."""

import math
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from marl_runtime.buffers.frames import Observed, Sources
from marl_runtime.buffers.storage import CPU, Storage, bytes_of, map_tensors, require_memory
from marl_runtime.buffers.transitions import Events, Returns, Transitions
from marl_runtime.buffers.windows import Drawn, Windows


class Actions(NamedTuple):
    own: tuple[Tensor, ...]
    """(E, A, columns) for each group."""
    others: Sources
    """Those of other learners' agents, if they are read, as `FrameReader.others_actions` gives them."""


class Sample(NamedTuple):
    """B runs of up to T steps, each from inside one episode."""

    observed: Observed
    """(T + 1, B, ...). Other learners' actions follow the sources of the frames."""
    actions: tuple[Tensor, ...]
    """(T, B, ...)."""
    returns: Returns
    """Their `ahead` counts rows of `observed`."""
    drawn: Drawn
    slots: Tensor
    """(T, B): where each step is stored."""


class Layout(NamedTuple):
    """What a replay buffer holds."""

    observed: Observed
    """A blank, like `actions`."""
    actions: Actions
    groups: list[slice]
    """Each group's place among the agents."""
    columns: int
    """Of rewards: one for each agent, or one for the team."""

    @property
    def bytes_per_step(self) -> int:
        stored = bytes_of((self.observed, self.actions))
        return stored + Windows.BYTES_PER_SLOT + self.columns * Transitions.BYTES_PER_COLUMN


class Replay:
    def __init__(
        self,
        layout: Layout,
        capacity: int,
        num_envs: int,
        length: int,
        burn_in: int,
        gamma: float,
        idle_steps_count: bool,
    ) -> None:
        """`capacity` counts frames over all envs. The last two arguments are those of `Transitions`."""
        self._groups = layout.groups
        rows = max(math.ceil(capacity / num_envs), burn_in + length + 3)
        self.capacity = slots = rows * num_envs
        what = f"A replay buffer of {slots:,} steps"
        require_memory(layout.bytes_per_step * slots, CPU, what, "Lower buffer_size.")
        self.windows = Windows(rows, num_envs, length, burn_in)
        self._transitions = Transitions(rows, num_envs, layout.columns, gamma, idle_steps_count)
        self._frames = Storage(layout.observed, slots)
        self._actions, self._others = (
            Storage(layout.actions.own, slots),
            Storage(layout.actions.others, slots),
        )

    def start(self, observed: Observed) -> None:
        """Begin an episode in every env."""
        if self.windows.filled_slots > self.windows.num_envs:
            self.windows.abandon_episodes()
            self._transitions.abandon_episodes(self.windows.current_slots)
        self._frames.write(self.windows.current_slots, observed)

    def add(
        self, actions: Actions, events: Events, reached: Observed, ended: np.ndarray, current: Observed
    ) -> None:
        self._transitions.record(self.windows.heads, events, ended)
        left, arrived, going_on = self.windows.advance(ended)
        self._actions.write(left, actions.own)
        self._frames.write(arrived, reached)
        # Until the others act in the frame reached, which at a time limit is never, they are taken to repeat.
        for slots in (left, arrived):
            self._others.write(slots, actions.others)
        if ended.any():
            envs = torch.from_numpy(np.flatnonzero(ended))
            self._frames.write(going_on[ended], map_tensors(lambda x: x.index_select(0, envs), current))

    def sample(self, count: int, n: int, together: bool, stepwise: bool) -> Sample:
        """`count` windows with n-step returns, extended to the frames at which those arrive.

        Unless the networks need the frames `stepwise`, a window of one step skips to that frame.
        """
        windows = self.windows
        drawn = windows.draw(torch.rand(count, dtype=torch.float64).numpy())
        slots = windows.runs(drawn.starts, drawn.lengths)
        returns = self._transitions.returns(slots, drawn.learn, n, together)
        if returns.ahead.max() <= 1:
            observed = self._gather(slots)
        elif len(slots) == 2 and not stepwise:
            observed = self._skip_ahead(slots[0], returns.ahead[0])
            returns = returns._replace(ahead=returns.known.astype(np.int64))
        else:
            arrivals = (np.arange(len(drawn.learn))[:, None] + returns.ahead.max(-1)) * drawn.learn
            slots = windows.runs(drawn.starts, np.maximum(drawn.lengths, arrivals.max(0)))
            observed, steps = self._gather(slots), len(slots) - 1
            returns = Returns(*(_padded(field, steps) for field in returns))
            drawn = drawn._replace(learn=_padded(drawn.learn, steps))
        left = slots[:-1]
        return Sample(observed, self._actions.gather(left), returns, drawn, torch.from_numpy(left))

    def latest(self, count: int) -> Observed:
        """Up to `count` frames of each env, (count, E, ...), from before the current ones."""
        windows = self.windows
        back = np.arange(1, min(count, windows.rows - 1, windows.heads.min()) + 1)
        return self._gather(windows.later(windows.current_slots, -back[:, None]))

    def state_dict(self) -> dict[str, Any]:
        filled = self.windows.filled_slots
        saved = {name: part.save(filled) for name, part in self._parts().items()}
        return saved | {"windows": self.windows.state_dict()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for name, part in self._parts().items():
            part.load(state[name])
        self.windows.load_state_dict(state["windows"])

    def _parts(self) -> dict[str, Any]:
        stored = {"frames": self._frames, "actions": self._actions, "others": self._others}
        return stored | {"transitions": self._transitions}

    def _gather(self, slots: np.ndarray) -> Observed:
        observed = self._frames.gather(slots)
        return observed._replace(sources=observed.sources + self._others.gather(slots))

    def _skip_ahead(self, slots: np.ndarray, ahead: np.ndarray) -> Observed:
        """The frames at `slots`, (B,), and then for each column the one that lies `ahead`, (B, C)."""
        furthest = ahead.max(-1, initial=1, keepdims=True)
        observed = self._gather(np.stack([slots, self.windows.later(slots, furthest[:, 0])]))
        ahead = np.where(ahead > 0, ahead, furthest)
        if (ahead != furthest).any():
            own, stored = torch.from_numpy(self.windows.later(slots[:, None], ahead)), self._frames.fields
            _refill(observed.alive[1], stored.alive, own)
            for index, columns in enumerate(self._groups):
                targets = *observed.sources[index], observed.masks[index]
                for target, source in zip(
                    targets, (*stored.sources[index], stored.masks[index]), strict=True
                ):
                    if target is not None and source is not None:
                        _refill(target[1], source, own[:, columns])
        return observed


def _padded(x: np.ndarray, steps: int) -> np.ndarray:
    return np.concatenate([x, np.zeros((steps - len(x), *x.shape[1:]), x.dtype)])


def _refill(target: Tensor, stored: Tensor, slots: Tensor) -> None:
    """Give each agent of `target`, (B, A, ...), its row of a slot of its own."""
    target.copy_(stored[slots, torch.arange(slots.shape[1])])
