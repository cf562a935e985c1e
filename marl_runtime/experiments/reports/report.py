"""`write_report`."""

import logging
import os
from collections.abc import Sequence
from pathlib import Path

from marl_runtime.errors import MarlError, RunError, UsageError
from marl_runtime.experiments.extras import require_extra
from marl_runtime.experiments.outputs import readable, write_file
from marl_runtime.experiments.reports.groups import sort_into_tasks
from marl_runtime.experiments.reports.runs import read_run
from marl_runtime.experiments.saved_runs import Folder, find_runs

MOST_TASKS = 60


def write_report(
    folders: Folder | Sequence[Folder], out: Folder | None = None, *, figures: str = "png"
) -> Path:
    """Report on every run in or under `folders`, and return the page's path.

    `out` is by default `report/` in the first folder. `figures` is "png" or "pdf".
    """
    require_extra("report", "matplotlib")
    from marl_runtime.experiments.reports.files import PAGE, report_files

    if (kind := figures.lower()) not in ("png", "pdf"):
        raise UsageError(f"Figures are 'png' or 'pdf', not {figures!r}.")
    listed = [
        Path(x).expanduser() for x in ([folders] if isinstance(folders, str | os.PathLike) else folders)
    ]
    home = Path(out).expanduser() if out is not None else None
    if home and home.suffix.lower() in (".html", ".htm"):
        raise UsageError(f"A report is a folder of files, the page among them. Name a folder, not {home}.")
    runs = []
    for name, path in find_runs(listed).items():
        try:
            runs.append(read_run(name, path))
        except MarlError as error:
            logging.getLogger("marl_runtime").warning("%s is left out of the report. %s", name, error)
    if not runs:
        raise RunError("None of the runs can be read.")
    tasks = sort_into_tasks(runs)
    if len(tasks) > MOST_TASKS:
        raise UsageError(
            f"The runs have {len(tasks):,} scenarios or sets of env options, but a report takes at most "
            f"{MOST_TASKS}. Name fewer folders."
        )
    title = readable(Path(os.path.commonpath([os.path.abspath(x) for x in listed])).name) or "Runs"
    home = home or listed[0] / "report"
    for name, content in report_files(title, tasks, kind).items():
        write_file(home / name, content)
    return home / PAGE
