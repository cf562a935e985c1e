"""Random streams. They belong to env slots, so nothing depends on which process steps which env."""

import ctypes
import random
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from numpy.random.mtrand import get_bit_generator, set_bit_generator


def _memory_of(generator: random.Random) -> memoryview:
    """The C fields of a generator, which are its 625 words. `setstate` takes 7 microseconds to copy them."""
    header, size = object.__basicsize__, random.Random.__mro__[1].__basicsize__
    return memoryview((ctypes.c_char * (size - header)).from_address(id(generator) + header)).cast("B")


_PYTHONS: Any = vars(random)["_inst"]
_PYTHONS_MEMORY = _memory_of(_PYTHONS)


@contextmanager
def callers_streams_kept() -> Iterator[None]:
    """Put the global streams of `random` and `np.random` back as they were."""
    python_state = bytes(_PYTHONS_MEMORY), _PYTHONS.gauss_next
    generator = get_bit_generator()
    numpy_state: Any = np.random.get_state(legacy=False)
    try:
        yield
    finally:
        _PYTHONS_MEMORY[:], _PYTHONS.gauss_next = python_state
        set_bit_generator(generator)
        # Swapping generators drops a cached normal draw. Setting the state is slow, so only then.
        if numpy_state["has_gauss"]:
            np.random.set_state(numpy_state)


class SlotStreams:
    """One env's own `random` and `np.random`. Enter it inside `callers_streams_kept`."""

    def __init__(self, slot: int) -> None:
        # Constructors run before any seed is known; what they draw depends on the slot alone.
        self._slot = slot
        self._generator, first = np.random.MT19937(slot), random.Random(slot)
        self._python_state = bytes(_memory_of(first)), None

    def __enter__(self) -> None:
        set_bit_generator(self._generator)
        _PYTHONS_MEMORY[:], _PYTHONS.gauss_next = self._python_state

    def __exit__(self, *exception: object) -> None:
        self._python_state = bytes(_PYTHONS_MEMORY), _PYTHONS.gauss_next

    def begin_episode(self, root: int, episode: int) -> int:
        """Seed the entered streams from (root, slot, episode), and return the seed for the env's `reset`."""
        words = np.random.SeedSequence(root, spawn_key=(self._slot, episode)).generate_state(5)
        np.random.seed(words[:2])
        random.seed(int(words[2]) << 32 | int(words[3]))
        # 31 bits, because some envs hand the seed to a C int.
        return int(words[4]) >> 1
