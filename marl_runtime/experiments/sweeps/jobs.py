"""One run of a sweep: what it must be, whether its folder is that already, and how it is carried out."""

import sys
import time
import traceback
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from marl_runtime.config.files import read_settings, resolved_config
from marl_runtime.config.layers import Config, RunSettings
from marl_runtime.config.plan import make_plan
from marl_runtime.errors import EnvError, MarlError, RunError, UsageError
from marl_runtime.experiments.saved_runs import NO_BEARING_ON_RESULTS, comparable_settings
from marl_runtime.experiments.sweeps.grid import Grid, blaming
from marl_runtime.references.holding import HeldCode, holding_code
from marl_runtime.runs.code_record import CodeRecord, changed_code_error
from marl_runtime.runs.folder import RunFolder
from marl_runtime.runs.origins import named_code
from marl_runtime.training.callbacks.naming import check_callbacks

ONE_THREAD = {f"{library}_NUM_THREADS": "1" for library in ("OMP", "MKL", "OPENBLAS", "NUMBA", "NUMEXPR")} | {
    "VECLIB_MAXIMUM_THREADS": "1"
}
"""Otherwise each library of each run starts a thread for every core."""
SECONDS_TO_SAVE = 60
"""How long a run that was told to stop may take to do so."""

_LAUNCH, _ERROR = "==== ", "Error: "
_LOG_TAIL = 1 << 16


@dataclass(frozen=True)
class Job:
    path: Path
    config: Config
    resolved: dict[str, str] | None
    """The settings that its `config.toml` will hold; None if its env failed when they were worked out."""
    code: HeldCode | None = None
    """The user's code as it was when the sweep began, however long the run waits for its turn."""
    digests: CodeRecord | None = None
    trust: bool = False
    accept_code_changes: bool = False

    @property
    def name(self) -> str:
        return self.path.name

    @property
    def log(self) -> Path:
        return self.path.with_name(f"{self.name}.log")

    @property
    def cores(self) -> int:
        run = self.config.run
        return max(int(run.threads), int(run.workers), run.torch_threads)


def plan_jobs(grid: Grid, out: Path, trust: bool = False, accept_code_changes: bool = False) -> list[Job]:
    """Checks each point against its env's agents. Seeds of one setting share the work."""
    resolved: dict[str, Job] = {}
    jobs, first_with = [], dict[str, str]()
    for name, asked in grid.points.items():
        config = replace(asked, run=_on_one_core(asked.run))
        seedless = without_seed(config)
        if seedless not in resolved:
            with blaming(f"run {name}"):
                resolved[seedless] = _resolved(
                    Job(out / name, config, None, None, None, trust, accept_code_changes)
                )
        shared = resolved[seedless].resolved
        settings = None if shared is None else shared | {"seed": str(config.run.seed)}
        if settings and (twin := first_with.setdefault(repr(settings), name)) != name:
            raise UsageError(
                f"{twin} and {name} would be the same run. Does an agent's table override the grid?"
            )
        jobs.append(replace(resolved[seedless], path=out / name, config=config, resolved=settings))
    return jobs


def without_seed(config: Config) -> str:
    """Equal for runs that differ only in their seed."""
    return repr((config.run.model_copy(update={"seed": 0}), config.rules))


def _on_one_core(run: RunSettings) -> RunSettings:
    # Only a worker can be stopped when it hangs.
    frugal = {"threads": 1, "workers": 1 if run.timeout else 0}
    return run.model_copy(update={key: value for key, value in frugal.items() if getattr(run, key) == "auto"})


def _resolved(job: Job) -> Job:
    with holding_code() as code:
        try:
            plan = make_plan(job.config)
        except EnvError:
            return job  # Its runs will fail and say why, and the others go on.
        check_callbacks(plan.run)
        document = resolved_config(plan.run, plan.agents)
        digests = CodeRecord.of(code, named_code(document))
    return replace(job, resolved=comparable_settings(document), code=code, digests=digests)


def require_same_code(job: Job) -> None:
    """Finished runs count too: with the rest of the sweep on other code, they would not compare."""
    folder = RunFolder(job.path)
    is_checked = not job.accept_code_changes and folder.description.exists()
    if job.digests and is_checked and (edits := folder.read_code().changes(job.digests)):
        raise changed_code_error(job.path, edits)


def is_finished(job: Job) -> bool:
    """Refuses a folder that holds anything but this run, or this run with fewer steps."""
    folder = RunFolder(job.path)
    if not folder.config.exists():
        folder.require_unused()
        return False
    if job.resolved is None:
        return False
    saved, run = comparable_settings(read_settings(folder.config, of_run=True)), job.config.run
    # These follow from the steps, so a run that was extended has others.
    free = [
        key for key in ("log_interval", "eval_interval", "snapshot_interval") if getattr(run, key) == "auto"
    ]
    free += [*NO_BEARING_ON_RESULTS, *["scenario"] * _has_moved(saved["scenario"], run.scenario)]
    free += ["device", *["steps"] * (run.steps > float(saved["steps"]))]
    for key in job.resolved | saved:
        if key not in free and saved.get(key) != job.resolved.get(key):
            raise UsageError(
                f"{job.path} holds a run with {key} = {saved.get(key, 'unset')}, but the sweep now has "
                f"{job.resolved.get(key, 'it unset')}. Undo the edit, move that folder away, or choose "
                "another --out. Only a larger number of steps extends a run."
            )
    return folder.result.exists() and saved["steps"] == job.resolved["steps"]


def _has_moved(saved: str, now: str) -> bool:
    """Whether the scenario's file went to another folder or machine, as it does with its project."""
    return (
        ".py:" in saved and Path(saved).name == Path(now).name and not Path(saved.rpartition(":")[0]).exists()
    )


def carry_out(job: Job) -> bool:
    """Start or resume the run in this process, and say whether it finished. Output goes to its log."""
    from marl_runtime.training.api import launch, resume
    from marl_runtime.training.display import Display

    print(f"{_LAUNCH}{time.strftime('%Y-%m-%d %H:%M:%S')}", flush=True)
    folder, run = RunFolder(job.path), job.config.run
    try:
        _await_earlier_writer(folder)
        if is_finished(job := job if job.resolved else _resolved(job)):
            return True
        with holding_code(outer=job.code):
            if not folder.config.exists():
                launch(job.config, job.path, Display(), trust=job.trust)
            elif job.resolved is None:
                make_plan(job.config)  # Raises the env's error, rather than resume what cannot be compared.
                return False
            else:
                changes: dict[str, Any] = run.model_dump(
                    include={"steps", "scenario", "device", *NO_BEARING_ON_RESULTS}
                )
                resume(job.path, trust=job.trust, accept_code_changes=job.accept_code_changes, **changes)
    except Exception as error:
        foreseen = isinstance(error, MarlError)
        if not foreseen or error.__cause__:
            traceback.print_exc()
        print(f"{_ERROR}{error if foreseen else repr(error)}", file=sys.stderr, flush=True)
        return False
    return True


def _await_earlier_writer(folder: RunFolder) -> None:
    """The runs of a sweep that was just killed may still be saving."""
    deadline = time.monotonic() + SECONDS_TO_SAVE
    while time.monotonic() < deadline:
        with suppress(RunError), folder.locked():
            return
        time.sleep(0.1)


def logged_error(job: Job) -> str:
    """The first line of the error that ended the run's latest launch; empty if it left none."""
    launch = last_bytes(job.log, _LOG_TAIL).decode(errors="replace").rpartition(_LAUNCH)[2]
    _, found, error = launch.rpartition(f"\n{_ERROR}")
    return error.partition("\n")[0] if found else ""


def last_bytes(path: Path, count: int) -> bytes:
    with suppress(OSError), path.open("rb") as file:
        file.seek(max(path.stat().st_size - count, 0))
        return file.read()
    return b""
