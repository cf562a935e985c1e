"""Times programs that take turns, so that a machine's changing speed meets them all alike.

Each prints "timesteps N" now and then. While one runs the others are suspended, and their clocks stand.
"""

import os
import re
import subprocess
import threading
import time
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from functools import partial
from typing import NamedTuple

import psutil

_WARM_UP_SECONDS = 2.5


class Command(NamedTuple):
    words: Sequence[str]
    cores: int | None = None
    """All, unless a number is given. That needs Linux."""


class Timing(NamedTuple):
    rate: float
    start_up: float
    """Seconds from launch until the first report."""
    memory: int
    """Resident bytes of the first process."""


class _Contender:
    def __init__(self, command: Command, folder: str) -> None:
        cores = command.cores and sorted(os.sched_getaffinity(0))[: command.cores]
        self._seconds, self._since = 0.0, time.perf_counter()
        self.reports: list[tuple[float, int]] = []
        self._output: list[str] = []
        self.process = psutil.Popen(
            [*map(str, command.words)],
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            cwd=folder,
            env={**os.environ, "PYTHONUNBUFFERED": "1"},
            preexec_fn=partial(os.sched_setaffinity, 0, cores) if cores else None,
        )
        self._reader = threading.Thread(target=self._read, daemon=True)
        self._reader.start()

    def clock(self) -> float:
        return self._seconds + (time.perf_counter() - self._since if self._since else 0)

    def run_for(self, seconds: float, reports: int) -> None:
        """At least that long, and until it has made that many reports in all."""
        self._since = self._since or time.perf_counter()
        self.signal("resume")
        time.sleep(seconds)
        while len(self.reports) < reports and self._reader.is_alive():
            time.sleep(0.05)
        if not self._reader.is_alive():
            raise SystemExit("".join(self._output[-30:]) + f"{self.process.args} ended early.")
        self.signal("suspend")
        self._seconds, self._since = self.clock(), 0.0

    def signal(self, method: str) -> None:
        with suppress(psutil.NoSuchProcess):
            for process in (self.process, *self.process.children(recursive=True)):
                with suppress(psutil.NoSuchProcess):
                    getattr(process, method)()

    def _read(self) -> None:
        for line in self.process.stdout:
            self._output.append(line)
            if found := re.search(r"timesteps (\d+)", line):
                self.reports.append((self.clock(), int(found[1])))


def take_turns(commands: Sequence[Command], folder: str, seconds: float, rounds: int) -> list[Timing]:
    with ExitStack() as stack:
        contenders = []
        for command in commands:
            contenders.append(contender := _Contender(command, folder))
            stack.callback(contender.process.wait)
            stack.callback(contender.signal, "kill")
            contender.run_for(0, 1)
            contender.run_for(_WARM_UP_SECONDS, 1)
        firsts = [len(each.reports) - 1 for each in contenders]
        for _ in range(rounds):
            for contender, first in zip(contenders, firsts, strict=True):
                contender.run_for(seconds, first + 2)
        timings = []
        for contender, first in zip(contenders, firsts, strict=True):
            (began, before), (ended, after) = contender.reports[first], contender.reports[-1]
            memory = contender.process.memory_info().rss
            timings.append(Timing((after - before) / (ended - began), contender.reports[0][0], memory))
        return timings
