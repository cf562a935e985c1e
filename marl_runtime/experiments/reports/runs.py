"""What a report reads of one run."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from marl_runtime.errors import RunError
from marl_runtime.experiments.saved_runs import comparable_settings
from marl_runtime.training.config_file import read_settings
from marl_runtime.training.metrics import read_metrics
from marl_runtime.training.run_folder import RunFolder

AXES = ("step", "seconds")
_FINAL_SHARE = 0.1


@dataclass(frozen=True, eq=False)
class LoggedRun:
    name: str
    settings: dict[str, str]
    agents: list[str]
    is_finished: bool
    step: int
    seconds: float
    series: dict[str, np.ndarray]
    """For each return that was logged, (lines, 3): the two `AXES`, and the return."""

    def final(self, metric: str) -> float:
        """The last evaluation, or the mean of a training return over the last tenth of the steps."""
        if metric not in self.series:
            return np.nan
        steps, _, values = self.series[metric].T
        if metric.startswith("eval/"):
            return float(values[-1])
        return float(values[steps > (1 - _FINAL_SHARE) * steps[-1]].mean())


def read_run(name: str, path: Path) -> LoggedRun:
    folder = RunFolder(path)
    # Asked first: a run that ends just now must not pass for finished without its last lines.
    description, is_finished = folder.read_description(), folder.result.exists()
    settings, lines = (
        comparable_settings(read_settings(folder.config, of_run=True)),
        read_metrics(folder.metrics),
    )
    if missing := {"scenario", "algo", "seed", "steps"} - settings.keys():
        raise RunError(f"{folder.config} has no {min(missing)!r}.")
    rows: dict[str, list[tuple[float, ...]]] = {}
    try:
        for line in lines:
            for key, value in line.items():
                if key.startswith(("return/", "eval/return/")):
                    rows.setdefault(key, []).append((*(line[axis] for axis in AXES), value))
        series = {key: np.array(each, float) for key, each in rows.items()}
        step, seconds = (lines[-1][axis] for axis in AXES) if lines else (0, 0.0)
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise RunError(f"{folder.metrics} has a line that no run writes: {error!r}") from None
    return LoggedRun(name, settings, description["env"]["agents"], is_finished, step, seconds, series)
