"""Runs as Slurm job arrays, submitted through submitit.

States come from `squeue`: submitit's own come from `sacct`, which a cluster without accounting lacks.
"""

import json
import os
import shutil
import signal
import subprocess
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from marl_runtime.errors import Interrupted, UsageError
from marl_runtime.experiments.extras import require_extra
from marl_runtime.experiments.outputs import digest, make_folder
from marl_runtime.experiments.sweeps.backend import Event, raised_stops, write_output_to_log
from marl_runtime.experiments.sweeps.jobs import ONE_THREAD, Job, carry_out
from marl_runtime.runs.folder import write_text
from marl_runtime.signals import as_stop

_LARGEST_ARRAY = 1000  # Slurm's default MaxArraySize is 1,001.
_QUICKEST_POLL, _SLOWEST_POLL = 1.0, 30.0


class SlurmBackend:
    def __init__(self, out: Path, options: dict[str, Any]) -> None:
        require_extra("slurm", "submitit")
        if missing := [tool for tool in ("sbatch", "srun", "squeue", "scancel") if not shutil.which(tool)]:
            raise UsageError(
                f"Slurm's {missing[0]} is not on the PATH. Run this on the cluster's login node."
            )
        if any(character in str(out) for character in "%\\\n"):
            raise UsageError(
                f"Slurm cannot write under {out}, which has a % or \\ in it. Choose another --out."
            )
        self._folder, self._options = out / ".slurm", options
        self._name = str(options.get("job_name", f"marl-{digest(str(out))}"))
        self._record = self._folder / "jobs.json"
        self._open: dict[str, Job] = {}
        """By Slurm's id."""
        self._began = self._next_poll = time.monotonic()
        self._executor(1)

    def start(self, jobs: Sequence[Job]) -> None:
        """Jobs that outlived an earlier sweep are followed again, and keep their place in the queue."""
        make_folder(self._folder)
        if self._record.exists():
            earlier, queue = json.loads(self._record.read_text()), self._queue()
            if queue is None:
                raise UsageError("squeue fails, so it is unknown which runs are already queued. Try again.")
            self._open = {earlier[job.name]: job for job in jobs if earlier.get(job.name) in queue}
        followed = {job.name for job in self._open.values()}
        for cores in sorted({job.cores for job in jobs}):
            alike = [job for job in jobs if job.cores == cores and job.name not in followed]
            for first in range(0, len(alike), _LARGEST_ARRAY):
                self._submit(alike[first : first + _LARGEST_ARRAY], cores)

    def poll(self) -> list[Event]:
        time.sleep(_QUICKEST_POLL / 2)
        if (now := time.monotonic()) < self._next_poll:
            return []
        self._next_poll = now + min(max((now - self._began) / 20, _QUICKEST_POLL), _SLOWEST_POLL)
        if (queue := self._queue()) is None:
            return []  # A busy controller times out now and then.
        events = []
        for job_id, job in list(self._open.items()):
            if job_id in queue:
                events.append(Event(job, "waiting" if queue[job_id] == "PENDING" else "running"))
            else:
                del self._open[job_id]
                events.append(
                    Event(job, "ended", f"Slurm ended job {job_id}; see its files in {self._folder}.")
                )
        return events

    def close(self) -> None:
        if self._open:
            subprocess.run(["scancel", *self._open], check=False)

    def _submit(self, jobs: Sequence[Job], cores: int) -> None:
        from submitit.core.utils import FailedJobError

        try:
            submitted = self._executor(cores).map_array(_run_on_node, jobs)
        except FailedJobError as error:
            raise UsageError(f"Slurm refused the jobs. Check the [slurm] table. {error}") from None
        self._open |= {handle.job_id: job for handle, job in zip(submitted, jobs, strict=True)}
        write_text(self._record, json.dumps({job.name: job_id for job_id, job in self._open.items()}))

    def _executor(self, cores: int) -> Any:
        from submitit import SlurmExecutor

        options, executor = self._options, SlurmExecutor(self._folder)
        # With no time, the partition's default holds, not submitit's five minutes.
        defaults = {"job_name": self._name, "cpus_per_task": cores, "ntasks_per_node": 1, "time": None}
        try:
            added = {
                "setup": [*(f"export {key}={n}" for key, n in ONE_THREAD.items()), *_lines(options, "setup")],
                "additional_parameters": {"requeue": True} | options.get("additional_parameters", {}),
            }
            executor.update_parameters(**defaults | options | added)
        except (ValueError, TypeError) as error:
            raise UsageError(f"In [slurm]: {error}") from None
        return executor

    def _queue(self) -> dict[str, str] | None:
        return _states("--me", "--array", f"--name={self._name}")


def _lines(options: dict[str, Any], key: str) -> list[str]:
    value = options.get(key, [])
    return [value] if isinstance(value, str) else value


def _states(*selection: str) -> dict[str, str] | None:
    """The jobs that have not ended, by id. None if Slurm does not answer."""
    # Users' own SQUEUE_STATES or SQUEUE_PARTITION would hide jobs.
    plain = {key: value for key, value in os.environ.items() if not key.startswith("SQUEUE_")}
    command = ["squeue", "--all", "--noheader", "--format=%i %T", *selection]
    answer = subprocess.run(command, capture_output=True, text=True, env=plain, check=False)
    return None if answer.returncode else dict(line.split() for line in answer.stdout.splitlines())


def _run_on_node(job: Job) -> None:
    """Saves when Slurm pre-empts the job or warns of its time limit, and has it queued again."""
    from submitit import JobEnvironment

    write_output_to_log(job)
    environment = JobEnvironment()
    warnings = []

    def take_warning(number: int, frame: Any) -> None:
        warnings.append(number)
        as_stop(number, frame)

    # Submitit's own handler would requeue at once, without letting the run save.
    signal.signal(signal.Signals[f"SIG{environment.USR_SIG}"], take_warning)
    try:
        with raised_stops("Training had not begun."):
            # The warning reaches every process, and may have killed one that an env needs.
            if carry_out(job) or not warnings:
                return
    except Interrupted as stop:
        print(stop, flush=True)
    # In any other state Slurm has already decided: to requeue the job, or to cancel it.
    if "RUNNING" in (_states(f"--jobs={environment.job_id}") or {}).values():
        subprocess.run(["scontrol", "requeue", environment.job_id], check=True)
