"""Random streams. They belong to env slots, so nothing depends on which process steps which env."""

import random
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from numpy.random.mtrand import get_bit_generator, set_bit_generator


@contextmanager
def callers_streams_kept() -> Iterator[None]:
    """Put the global streams of `random` and `np.random` back as they were."""
    python_state = random.getstate()
    generator = get_bit_generator()
    numpy_state: Any = np.random.get_state(legacy=False)
    try:
        yield
    finally:
        random.setstate(python_state)
        set_bit_generator(generator)
        # Swapping generators drops a cached normal draw. Setting the state is slow, so only then.
        if numpy_state["has_gauss"]:
            np.random.set_state(numpy_state)


class SlotStreams:
    """One env's own `random` and `np.random`. Enter it inside `callers_streams_kept`."""

    def __init__(self, slot: int) -> None:
        # Constructors run before any seed is known; what they draw depends on the slot alone.
        self._slot = slot
        self._generator = np.random.MT19937(slot)
        self._python_state = random.Random(slot).getstate()
        self._draws = False
        self._next_draw: int | None = None

    def __enter__(self) -> None:
        set_bit_generator(self._generator)
        random.setstate(self._python_state)

    def __exit__(self, *exception: object) -> None:
        # Saving the state is the dear part, and most envs never draw from `random`. So until one does,
        # draw a word here: if it is the one foreseen, the saved state still holds.
        if self._next_draw is None:
            self._python_state = random.getstate()
        elif random.getrandbits(32) == self._next_draw:
            return
        else:
            version, (*words, position), cached_normal = random.getstate()
            self._python_state = (version, (*words, position - 1), cached_normal)  # puts our word back
            self._draws = True
        self._next_draw = None if self._draws or self._python_state[2] else random.getrandbits(32)

    def begin_episode(self, root: int, episode: int) -> int:
        """Seed the entered streams from (root, slot, episode), and return the seed for the env's `reset`."""
        words = np.random.SeedSequence(root, spawn_key=(self._slot, episode)).generate_state(5)
        np.random.seed(words[:2])
        random.seed(int(words[2]) << 32 | int(words[3]))
        self._next_draw = None
        # 31 bits, because some envs hand the seed to a C int.
        return int(words[4]) >> 1
