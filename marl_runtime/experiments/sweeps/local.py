"""Runs on this machine, through a launcher process. Closing its stdin, as any death does, stops them all."""

import os
import pickle
import signal
import subprocess
import sys
from collections.abc import Sequence
from contextlib import suppress
from multiprocessing.connection import Pipe

from marl_runtime.errors import RunError
from marl_runtime.experiments.sweeps.backend import Event
from marl_runtime.experiments.sweeps.jobs import ONE_THREAD, Job

# Ctrl-C during the slow import would otherwise print a traceback.
_PROGRAM = (
    "import signal, sys; signal.signal(signal.SIGINT, signal.SIG_DFL); "
    "from marl_runtime.experiments.sweeps.launcher import serve; serve(*map(int, sys.argv[1:]))"
)
_SECONDS_PER_POLL = 0.25


class LocalBackend:
    def __init__(self, cores: int) -> None:
        """The launcher starts at once, to import torch while the grid is being checked."""
        self._jobs: Sequence[Job] = ()
        self._events, theirs = Pipe(duplex=False)
        with theirs:
            self._launcher = subprocess.Popen(
                [sys.executable, "-P", "-u", "-c", _PROGRAM, str(theirs.fileno()), str(cores)],
                stdin=subprocess.PIPE,
                pass_fds=[theirs.fileno()],
                env=os.environ | ONE_THREAD | {"PYTHONPATH": os.pathsep.join(map(str, sys.path))},
            )
        assert self._launcher.stdin is not None
        self._lifeline = self._launcher.stdin

    def start(self, jobs: Sequence[Job]) -> None:
        self._jobs = jobs
        with suppress(BrokenPipeError):  # `poll` reports it.
            pickle.dump(jobs, self._lifeline)
            self._lifeline.flush()

    def poll(self) -> list[Event]:
        if not self._events.poll(_SECONDS_PER_POLL):
            return []
        try:
            index, code = self._events.recv()
        except EOFError:
            raise RunError(
                f"The process that starts the runs {_ending(self._launcher.wait())}. Run the sweep again."
            ) from None
        job = self._jobs[index]
        return [Event(job, "running") if code is None else Event(job, "ended", f"It {_ending(code)}.")]

    def close(self) -> None:
        if not self._jobs:
            self._launcher.kill()
        with suppress(BrokenPipeError):
            self._lifeline.close()
        self._launcher.wait()
        self._events.close()


def _ending(code: int) -> str:
    if code >= 0:
        return f"exited with code {code}"
    hint = ", as happens when memory runs out" * (code == -signal.SIGKILL)
    return f"was killed by signal {-code} ({signal.strsignal(-code)}){hint}"
