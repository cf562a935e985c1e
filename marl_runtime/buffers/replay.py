"""Past steps of every env, for off-policy learners. Each observation is stored once."""

import math
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from marl_runtime.buffers.frames import Observed, Outcome
from marl_runtime.buffers.storage import Storage, bytes_of, map_tensors, require_memory
from marl_runtime.buffers.windows import Drawn, Windows


class Move(NamedTuple):
    actions: tuple[Tensor, ...]
    """(E, A, columns) for each group."""
    outcome: Outcome


class Sample(NamedTuple):
    """B runs of up to T steps, each from inside one episode."""

    observed: Observed
    """(T + 1, B, ...): row t + 1 is what step t reached."""
    moves: Move
    """(T, B, ...)."""
    learn: Tensor
    """Bool (T, B, 1): neither burn-in nor padding."""
    drawn: Drawn


def bytes_per_step(observed: Observed, move: Move) -> int:
    return bytes_of((observed, move)) + Windows.BYTES_PER_SLOT


class Replay:
    def __init__(
        self, observed: Observed, move: Move, capacity: int, num_envs: int, length: int, burn_in: int
    ) -> None:
        """`observed` and `move` are blanks. `capacity` counts frames over all envs."""
        self._device = observed.alive.device
        rows = max(math.ceil(capacity / num_envs), burn_in + length + 3)
        size = bytes_per_step(observed, move) * rows * num_envs
        require_memory(
            size, self._device, f"A replay buffer of {rows * num_envs:,} steps", "Lower buffer_size."
        )
        self.windows = Windows(rows, num_envs, length, burn_in)
        self._frames, self._moves = Storage(observed, rows * num_envs), Storage(move, rows * num_envs)

    def start(self, observed: Observed) -> None:
        """Begin an episode in every env."""
        if self.windows.filled_slots > self.windows.num_envs:
            self.windows.abandon_episodes()
        self._frames.scatter(self._tensor(self.windows.current_slots), observed)

    def add(self, move: Move, reached: Observed, ended: np.ndarray, current: Observed) -> None:
        left, arrived, going_on = self._tensor(self.windows.advance(ended)).unbind()
        self._moves.scatter(left, move)
        self._frames.scatter(arrived, reached)
        if ended.any():
            envs = self._tensor(np.flatnonzero(ended))
            self._frames.scatter(going_on[envs], map_tensors(lambda x: x.index_select(0, envs), current))

    def sample(self, count: int) -> Sample:
        drawn = self.windows.draw(torch.rand(count, dtype=torch.float64).numpy())
        slots, learn = self._tensor(drawn.slots), self._tensor(drawn.learn).unsqueeze(-1)
        return Sample(self._frames.gather(slots), self._moves.gather(slots[:-1]), learn, drawn)

    def state_dict(self) -> dict[str, Any]:
        filled = self.windows.filled_slots
        saved = {"frames": self._frames.save(filled), "moves": self._moves.save(filled)}
        return saved | {"windows": self.windows.state_dict()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._frames.load(state["frames"])
        self._moves.load(state["moves"])
        self.windows.load_state_dict(state["windows"])

    def _tensor(self, array: np.ndarray) -> Tensor:
        return torch.from_numpy(array).to(self._device)
