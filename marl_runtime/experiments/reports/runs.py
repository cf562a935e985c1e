"""What a report reads of one run."""

import json
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from marl_runtime.config.files import read_settings
from marl_runtime.errors import RunError
from marl_runtime.experiments.saved_runs import comparable_settings
from marl_runtime.runs.folder import RunFolder, reading
from marl_runtime.runs.metrics import read_metrics

AXES = ("step", "seconds")
ACTIONS = ("greedy", "sampled")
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
    actions: str
    """How its last evaluation was played: "greedy" or "sampled"."""
    compared: dict[str, float]
    """For each of `ACTIONS` that it was scored with, the last evaluation's mean return."""
    code: dict[Path, str]
    """The digest of each file of the user's that it was trained with."""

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
    with reading(folder.description):
        agents, code = [str(agent) for agent in description["env"]["agents"]], folder.read_code().files
    with reading(folder.config):
        settings, lines = (
            comparable_settings(read_settings(folder.config, of_run=True)),
            read_metrics(folder.metrics),
        )
        if missing := {"scenario", "algo", "seed", "steps"} - settings.keys():
            raise RunError(f"{folder.config} has no {min(missing)!r}.")
        settings["seed"] = str(int(settings["seed"]))
    rows: dict[str, list[tuple[float, ...]]] = {}
    try:
        for line in lines:
            for key, value in line.items():
                if key.startswith(("return/", "eval/return/")):
                    rows.setdefault(key, []).append((*(line[axis] for axis in AXES), value))
        series = {key: np.array(each, float) for key, each in rows.items()}
        step, seconds = (int(lines[-1]["step"]), float(lines[-1]["seconds"])) if lines else (0, 0.0)
        greedy = next((x["eval/is_greedy"] for x in reversed(lines) if "eval/is_greedy" in x), True)
        actions = "greedy" if greedy else "sampled"
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise RunError(f"{folder.metrics} has a line that no run writes: {error!r}") from None
    compared = {actions: series["eval/return/mean"][-1, -1]} if "eval/return/mean" in series else {}
    with reading(folder.result):
        result = json.loads(folder.result.read_bytes()) if is_finished else {}
        compared |= {x: float(result[key]) for x in ACTIONS if (key := f"eval/{x}/return/mean") in result}
    return LoggedRun(name, settings, agents, is_finished, step, seconds, series, actions, compared, code)
