"""`run_sweep`: check the whole grid, then see each run that is not finished to its end."""

import shlex
from collections.abc import Sequence
from contextlib import ExitStack, closing
from pathlib import Path

from rich.console import Console

from marl_runtime.envs.validation import check_whole_number
from marl_runtime.errors import RunError, UsageError
from marl_runtime.experiments.outputs import file_name, make_folder
from marl_runtime.experiments.saved_runs import Folder
from marl_runtime.experiments.sweeps.backend import Event, Scheduler, raised_stops
from marl_runtime.experiments.sweeps.grid import read_grid
from marl_runtime.experiments.sweeps.jobs import Job, is_finished, logged_error, plan_jobs, require_same_code
from marl_runtime.experiments.sweeps.local import LocalBackend
from marl_runtime.experiments.sweeps.slurm import SlurmBackend
from marl_runtime.experiments.sweeps.status import Status
from marl_runtime.machine import usable_cores
from marl_runtime.runs.folder import RunFolder
from marl_runtime.runs.locks import locked
from marl_runtime.terminal import text_console

_MOST_FAILURES_LISTED = 20


def run_sweep(
    file: Folder,
    out: Folder | None = None,
    *,
    cores: int | None = None,
    slurm: bool = False,
    dry_run: bool = False,
    quiet: bool = False,
    trust: bool = False,
    accept_code_changes: bool = False,
) -> list[Path]:
    """Train every point of a sweep file's grid, as `marl sweep` does, and return the run folders.

    Args:
        file: The sweep file.
        out: The folder that holds the runs; by default `runs/` and the file's name.
        cores: How many of this machine's cores to fill; by default all that this process may use.
        slurm: Submit the runs to Slurm instead.
        dry_run: Check the file and list the runs, but neither train nor write.
        quiet: Print nothing.
        trust: Resume or build on runs that name code, although this user did not train them.
        accept_code_changes: Go on although the code has been edited since some of the runs were trained.

    Raises:
        RunError: Once all runs have ended, if any failed.
    """
    path = Path(file).expanduser()
    folder = Path("runs", file_name(path.stem)) if out is None else Path(out).expanduser()
    if slurm and cores is not None:
        raise UsageError("cores is for this machine. On Slurm, set array_parallelism in the [slurm] table.")
    cores = usable_cores() if cores is None else check_whole_number("cores", cores, 1)
    grid, console = read_grid(path, trust), text_console(quiet)
    with raised_stops("The runs have saved. Run the sweep again to go on."), ExitStack() as stack:
        backend: Scheduler | None = SlurmBackend(folder.resolve(), grid.slurm) if slurm else None
        if not dry_run:
            backend = stack.enter_context(closing(backend or LocalBackend(cores)))
        jobs = plan_jobs(grid, folder.resolve(), trust, accept_code_changes)
        finished = [job for job in jobs if is_finished(job)]
        for job in jobs:
            require_same_code(job)
        done = {job.name for job in finished}
        open_jobs = [job for job in jobs if job.name not in done]
        where = "on Slurm" if slurm else f"on {cores} core{'s' * (cores > 1)}"
        console.print(f"{folder}: {len(done):,} of {len(jobs):,} runs are finished; the rest run {where}.")
        if dry_run:
            for job in jobs:
                begun = RunFolder(job.path).config.exists()
                console.print(
                    f"{'finished' if job.name in done else 'resume' if begun else 'start':<9}{job.name}"
                )
        elif backend and open_jobs:
            make_folder(folder)
            stack.enter_context(locked(folder, f"Another sweep is running in {folder}."))
            _see_through(open_jobs, backend, Status(jobs, finished, console), console)
    if not dry_run:
        console.print(f"All {len(jobs):,} runs are finished. Next: marl report {shlex.quote(str(folder))}")
    return [job.path for job in jobs]


def _see_through(jobs: Sequence[Job], backend: Scheduler, status: Status, console: Console) -> None:
    left, failures = len(jobs), []
    with status:
        backend.start(jobs)
        while left:
            for event in backend.poll():
                if event.state != "ended":
                    status.change(event.job, event.state)
                    continue
                left -= 1
                if reason := _failure(event):
                    failures.append(f"  {event.job.name}: {reason}\n    Log: {event.job.log}")
                status.change(event.job, "failed" if reason else "finished", reason)
            status.refresh()
    if failures:
        console.print(status.counts())
        rest = len(failures) - _MOST_FAILURES_LISTED
        listed = "\n".join(failures[:_MOST_FAILURES_LISTED] + [f"  and {rest:,} more"] * (rest > 0))
        raise RunError(
            f"{len(failures):,} run{'s' * (len(failures) > 1)} failed:\n{listed}\n"
            "Run the sweep again to retry only what failed."
        )


def _failure(ended: Event) -> str:
    """The folder decides, not the exit code: an env may call `exit(0)`."""
    job = ended.job
    try:
        if is_finished(job):
            return ""
    except UsageError as error:
        return str(error)
    # An env that fails on a login node may work on the others, where the run made the comparison itself.
    worked_there = job.resolved is None and RunFolder(job.path).result.exists()
    return logged_error(job) or ("" if worked_there else ended.cause)
