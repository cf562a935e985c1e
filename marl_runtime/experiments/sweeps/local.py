"""Runs on this machine, through a launcher process. Hanging up on it, as any death does, stops them all."""

import os
from collections.abc import Sequence
from contextlib import suppress

from marl_runtime.errors import RunError
from marl_runtime.experiments.sweeps.backend import Event
from marl_runtime.experiments.sweeps.jobs import ONE_THREAD, Job
from marl_runtime.processes import Child, ending

_SECONDS_PER_POLL = 0.25


class LocalBackend:
    def __init__(self, cores: int) -> None:
        """The launcher starts at once, to import torch while the grid is being checked."""
        self._jobs: Sequence[Job] = ()
        self._launcher = Child(
            f"{__package__}.launcher:serve", cores, environment=os.environ | ONE_THREAD, apart=False
        )

    def start(self, jobs: Sequence[Job]) -> None:
        self._jobs = jobs
        with suppress(EOFError, OSError):  # `poll` reports it.
            self._launcher.connection.send(jobs)

    def poll(self) -> list[Event]:
        try:
            if not self._launcher.connection.poll(_SECONDS_PER_POLL):
                return []
            index, code = self._launcher.connection.recv()
        except (EOFError, OSError):
            cause = ending(self._launcher.process.wait())
            raise RunError(f"The process that starts the runs {cause}. Run the sweep again.") from None
        job = self._jobs[index]
        return [Event(job, "running") if code is None else Event(job, "ended", f"It {ending(code)}.")]

    def close(self) -> None:
        if not self._jobs:
            self._launcher.kill()
        self._launcher.hang_up()
        self._launcher.wait()
