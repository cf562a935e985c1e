"""What a run changes about its process: torch's threads, the allocator, and how signals are taken."""

import ctypes
import platform
import signal
from collections.abc import Iterator
from contextlib import contextmanager

import torch

from marl_runtime.signals import handling_stops

_M_TRIM_THRESHOLD, _M_TOP_PAD, _M_MMAP_THRESHOLD = -1, -2, -3


def keep_freed_memory() -> None:
    """By default glibc returns a large tensor's pages at once, and each update faults them back in."""
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        for option, mebibytes in ((_M_MMAP_THRESHOLD, 32), (_M_TRIM_THRESHOLD, 512), (_M_TOP_PAD, 64)):
            libc.mallopt(option, mebibytes << 20)


@contextmanager
def torch_threads(count: int) -> Iterator[None]:
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)


@contextmanager
def deferred_stops() -> Iterator[list[int]]:
    """Yields a list that requests to stop are added to instead of acting. A second Ctrl-C acts at once."""
    received: list[int] = []

    def defer(number: int, frame: object) -> None:
        if number == signal.SIGINT and number in received:
            raise KeyboardInterrupt
        received.append(number)

    with handling_stops(defer):
        yield received
