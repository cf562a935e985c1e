"""What a report reads of one run. It reads only text, and loads none of the code that the run names."""

import json
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

import numpy as np

from marl_runtime.config.files import read_settings
from marl_runtime.errors import RunError
from marl_runtime.experiments.saved_runs import comparable_settings
from marl_runtime.runs.folder import RunFolder, reading
from marl_runtime.runs.metrics import Record, read_metrics

AXES = ("step", "seconds")
ACTIONS = ("greedy", "sampled")
_ALWAYS_READ = ("return/", "eval/return/", "reward_rate/")
_FINAL_SHARE = 0.1
_LOGGER = "wandb"


@dataclass(frozen=True, eq=False)
class LoggedRun:
    name: str
    config: dict[str, Any]
    settings: dict[str, str]
    """The config as texts that can be compared."""
    agents: list[str]
    is_finished: bool
    step: int
    budget: int
    """The steps that it was to train for."""
    seconds: float
    logged: list[str]
    """The name of every metric in its log."""
    series: dict[str, np.ndarray]
    """For each of the returns and the metric asked for, (lines, 3): the two `AXES`, and the value."""
    actions: str
    """How its last evaluation was played: "greedy" or "sampled"."""
    compared: dict[str, float]
    """For each of `ACTIONS` that it was scored with, the last evaluation's mean return."""
    code: dict[Path, str]
    """The digest of each file of the user's that it was trained with."""

    @property
    def task_settings(self) -> tuple[tuple[str, str], ...]:
        return tuple(
            x for x in self.settings.items() if x[0] == "scenario" or x[0].startswith(("env.", "eval_env."))
        )

    @property
    def trained(self) -> int:
        """Its steps, without those that only rounded its budget up to a whole step of all envs."""
        return min(self.step, self.budget)

    @property
    def stopped_early(self) -> bool:
        return self.is_finished and self.step < self.budget

    def final(self, metric: str) -> float:
        """The last evaluation, or for any other metric its mean over the last tenth of the steps."""
        if metric not in self.series:
            return np.nan
        steps, _, values = self.series[metric].T
        if metric.startswith("eval/") or not steps[-1]:
            return float(values[-1])
        return float(values[steps > (1 - _FINAL_SHARE) * steps[-1]].mean())


def training_and_evaluation(metric: str) -> tuple[str, str]:
    """The two names that one quantity is logged under."""
    name = metric.removeprefix("eval/")
    return name, f"eval/{name}"


def read_run(name: str, path: Path, metric: str = "") -> LoggedRun:
    folder = RunFolder(path)
    # Asked first: a run that ends just now must not pass for finished without its last lines.
    description, is_finished = folder.read_description(), folder.result.exists()
    with reading(folder.description):
        agents, code = [str(agent) for agent in description["env"]["agents"]], folder.read_code().files
    with reading(folder.config):
        config = _flattened(read_settings(folder.config, of_run=True))
        settings = comparable_settings(config)
        if missing := {"scenario", "algo", "seed", "steps"} - settings.keys():
            raise RunError(f"{folder.config} has no {min(missing)!r}.")
        settings["seed"], budget = str(int(settings["seed"])), int(settings["steps"])
    lines = read_metrics(folder.metrics)
    try:
        logged = list(dict.fromkeys(key for line in lines for key in line if key != "step"))
        wanted = {key: [key] for key in logged if key.startswith(_ALWAYS_READ)}
        wanted |= {x: _matching(x, logged) for x in training_and_evaluation(metric) if metric}
        series = {key: found for key, keys in wanted.items() if len(found := _series(lines, keys))}
        step, seconds = (int(lines[-1]["step"]), float(lines[-1]["seconds"])) if lines else (0, 0.0)
        greedy = next((x["eval/is_greedy"] for x in reversed(lines) if "eval/is_greedy" in x), True)
        actions = "greedy" if greedy else "sampled"
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise RunError(f"{folder.metrics} has a line that no run writes: {error!r}") from None
    compared = {actions: series["eval/return/mean"][-1, -1]} if "eval/return/mean" in series else {}
    with reading(folder.result):
        result = json.loads(folder.result.read_bytes()) if is_finished else {}
        compared |= {x: float(result[key]) for x in ACTIONS if (key := f"eval/{x}/return/mean") in result}
    return LoggedRun(
        name,
        config,
        settings,
        agents,
        is_finished,
        step,
        budget,
        seconds,
        logged,
        series,
        actions,
        compared,
        code,
    )


def _flattened(config: dict[str, Any]) -> dict[str, Any]:
    """Each option of evaluation or of a callback becomes a setting. Logging to W&B changes no result."""
    tables = {"eval_env": config.pop("eval_env", {}), **config.pop("callback_options", {})}
    tables.pop(_LOGGER, None)
    options = {f"{name}.{key}": x for name, table in tables.items() for key, x in sorted(table.items())}
    return config | {"callbacks": [x for x in config.get("callbacks", ()) if x != _LOGGER]} | options


def _matching(metric: str, logged: Collection[str]) -> list[str]:
    """The metric of that very name, or those that the glob matches, apart from sums and means over agents."""
    if metric in logged:
        return [metric]
    patterns = metric.split("/")

    def matches(parts: Sequence[str]) -> bool:
        is_summary = parts[-1] in ("mean", "team") and parts[-1] != patterns[-1]
        return len(parts) == len(patterns) and all(map(fnmatchcase, parts, patterns)) and not is_summary

    return [key for key in logged if matches(key.split("/"))]


def _series(lines: Sequence[Record], keys: Sequence[str]) -> np.ndarray:
    """The mean of those of `keys` that each line has, (lines, 3), where that is finite."""
    rows = [
        (line["step"], line["seconds"], sum(values) / len(values))
        for line in lines
        if (values := [line[key] for key in keys if line.get(key) is not None])
    ]
    table = np.array(rows, float).reshape(-1, 3)
    return table[np.isfinite(table).all(1)]
