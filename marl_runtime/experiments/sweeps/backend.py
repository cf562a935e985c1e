"""What a sweep asks of the place where its runs are carried out, and what those places share."""

import io
import os
import signal
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple, Protocol, TextIO

from marl_runtime.errors import Interrupted
from marl_runtime.experiments.sweeps.jobs import Job
from marl_runtime.signals import handling_stops


class Event(NamedTuple):
    job: Job
    state: str
    """"waiting", "running" or "ended"."""
    cause: str = ""
    """Why it may have ended early, for a run that could not say so itself."""


class Scheduler(Protocol):
    def start(self, jobs: Sequence[Job]) -> None: ...

    def poll(self) -> list[Event]:
        """What has happened, after a wait of up to a second."""

    def close(self) -> None:
        """Stop whatever still runs."""


@contextmanager
def raised_stops(message: str) -> Iterator[None]:
    """Every request to stop raises `Interrupted`, so that all unwind in the same way."""

    def stop(number: int, frame: object) -> None:
        raise Interrupted(f"Stopped by {signal.Signals(number).name}. {message}", number)

    with handling_stops(stop):
        yield


def write_output_to_log(job: Job) -> None:
    """For the rest of this process, C libraries and env workers included."""
    with job.log.open("ab") as log:
        sys.stdout, sys.stderr = (_redirected(stream, log.fileno()) for stream in (sys.stdout, sys.stderr))


def _redirected(stream: TextIO, target: int) -> TextIO:
    stream.flush()
    os.dup2(target, stream.fileno())
    # A new stream, because one made for a Windows console can write nowhere else.
    file = io.FileIO(stream.fileno(), "a", closefd=False)
    return io.TextIOWrapper(file, "utf-8", "backslashreplace", write_through=True)
