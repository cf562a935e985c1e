"""What a sweep asks of the place where its runs are carried out, and what those places share."""

import os
import signal
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple, Protocol

from marl_runtime.errors import Interrupted
from marl_runtime.experiments.sweeps.jobs import Job


class Event(NamedTuple):
    job: Job
    state: str
    """"waiting", "running" or "ended"."""
    cause: str = ""
    """Why it may have ended early, for a run that could not say so itself."""


class Backend(Protocol):
    def start(self, jobs: Sequence[Job]) -> None: ...

    def poll(self) -> list[Event]:
        """What has happened, after a wait of up to a second."""

    def close(self) -> None:
        """Stop whatever still runs."""


@contextmanager
def raised_stops(message: str) -> Iterator[None]:
    """SIGTERM and Ctrl-C raise `Interrupted`, so that both unwind in the same way."""

    def stop(number: int, frame: object) -> None:
        raise Interrupted(f"Stopped by {signal.Signals(number).name}. {message}", number)

    in_main_thread = threading.current_thread() is threading.main_thread()
    before = {each: signal.signal(each, stop) for each in (signal.SIGINT, signal.SIGTERM) if in_main_thread}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


def write_output_to_log(job: Job) -> None:
    """For the rest of this process, C libraries and env workers included."""
    with job.log.open("ab") as log:
        for stream in (sys.stdout, sys.stderr):
            stream.flush()
            os.dup2(log.fileno(), stream.fileno())
