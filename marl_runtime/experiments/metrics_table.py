"""`load_metrics`: a run's log as a table."""

from typing import TYPE_CHECKING

from marl_runtime.experiments.extras import require_extra
from marl_runtime.experiments.saved_runs import Folder
from marl_runtime.runs.folder import RunFolder, reading
from marl_runtime.runs.metrics import read_metrics

if TYPE_CHECKING:
    from pandas import DataFrame


def load_metrics(run: Folder) -> "DataFrame":
    """A row for each step that was logged, and a column for each metric, with NaN where a line lacks it."""
    require_extra("notebook", "pandas")
    from pandas import DataFrame

    folder = RunFolder(run)
    folder.require_run()
    lines = read_metrics(folder.metrics)
    with reading(folder.metrics):
        table = DataFrame(lines, columns=None if lines else ["step", "seconds"])
        return table.groupby("step", as_index=False).last()
