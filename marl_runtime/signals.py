"""The signals that ask a process to stop. A scheduler sends them to every process of a job."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

STOPS = (signal.SIGINT, signal.SIGTERM)
WARNINGS = tuple(getattr(signal, name) for name in ("SIGUSR1", "SIGUSR2") if hasattr(signal, name))
"""How Slurm says that the time limit is near. Windows has neither."""


@contextmanager
def handling_stops(handler: Callable[[int, Any], None]) -> Iterator[None]:
    """`handler` takes Ctrl-C and SIGTERM, and the warnings that would otherwise kill this process."""
    handlers = dict.fromkeys(STOPS, handler)
    handlers |= {number: as_stop for number in WARNINGS if signal.getsignal(number) == signal.SIG_DFL}
    in_main_thread = threading.current_thread() is threading.main_thread()
    before = {number: signal.signal(number, each) for number, each in handlers.items() if in_main_thread}
    try:
        yield
    finally:
        for number, each in reversed(before.items()):
            signal.signal(number, each)


def as_stop(number: int, frame: Any) -> None:
    """Hand a warning to whoever takes SIGTERM at this moment."""
    if callable(handler := signal.getsignal(signal.SIGTERM)):
        handler(number, frame)


@contextmanager
def stops_held() -> Iterator[None]:
    """A process started in here is safe from all these signals until it calls `take_stops`."""
    before = _mask("SIG_BLOCK", STOPS + WARNINGS)
    try:
        yield
    finally:
        _mask("SIG_SETMASK", before)


def take_stops(on_stop: Any, on_warning: Any) -> None:
    """Set the handlers for the rest of this process, and let in the signals that were held."""
    for numbers, handler in ((STOPS, on_stop), (WARNINGS, on_warning)):
        for number in numbers:
            signal.signal(number, handler)
    _mask("SIG_UNBLOCK", STOPS + WARNINGS)


def _mask(how: str, numbers: Any) -> Any:
    return signal.pthread_sigmask(getattr(signal, how), numbers) if hasattr(signal, "pthread_sigmask") else ()
