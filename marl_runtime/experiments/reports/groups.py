"""Runs sorted into tasks, and within a task into groups of seeds."""

import logging
import math
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TypeVar

import numpy as np

from marl_runtime.errors import UsageError
from marl_runtime.experiments.reports.labels import NOT_COMPARED, group_names, read_labels, scenario_names
from marl_runtime.experiments.reports.options import ReportOptions
from marl_runtime.experiments.reports.runs import LoggedRun
from marl_runtime.experiments.reports.statistics import Curve, Estimate, curve, estimate
from marl_runtime.experiments.saved_runs import natural_order

T = TypeVar("T")


@dataclass(eq=False)
class RunGroup:
    """Runs that differ only in their seed."""

    runs: list[LoggedRun]
    repeats: list[LoggedRun]
    """Further runs with a seed that one of `runs` has. They are no independent samples, so none counts."""
    options: ReportOptions
    training: str
    """What its task's training is followed by: "return", or "reward_rate" if episodes do not end."""
    label: str = ""
    place: float = math.inf
    """Among the labels that the user gave."""
    full_budget: int = 0
    """The steps that its runs need to be a match for the rest of its task."""
    _curves: dict[tuple[str, str], Curve | None] = field(default_factory=dict)

    @property
    def settings(self) -> Mapping[str, str]:
        return self.runs[0].settings

    @cached_property
    def counted(self) -> list[LoggedRun]:
        """The finished runs, or until there is one, those that have logged. They must have the metric."""
        finished = [run for run in self.runs if run.is_finished]
        runs = finished or [run for run in self.runs if run.series] or self.runs
        return [run for run in runs if self.options.metric in run.series] or runs

    @property
    def is_finished(self) -> bool:
        return self.counted[0].is_finished

    @property
    def short_runs(self) -> list[LoggedRun]:
        return [run for run in self.counted if run.trained < self.full_budget]

    @cached_property
    def prefix(self) -> str:
        """Of the metric that the final returns come from: evaluations, where every counted run has one."""
        return "eval/" if all("eval/return/mean" in run.series for run in self.counted) else ""

    @property
    def metric(self) -> str:
        """What it is judged by."""
        return self.options.metric or ("eval/return/mean" if self.prefix else f"{self.training}/mean")

    @cached_property
    def scores(self) -> np.ndarray:
        """Each counted run's final value of `metric`."""
        return np.array([run.final(self.metric) for run in self.counted])

    @property
    def has_scores(self) -> bool:
        return bool(np.isfinite(self.scores).all())

    @cached_property
    def final(self) -> Estimate:
        """Over `scores`. NaN where the metric has not been logged."""
        return _estimates(self.scores[None])[0]

    @cached_property
    def returns(self) -> dict[str, Estimate]:
        """The final ones, for "mean", "team" and each agent. NaN where no episode has ended yet."""
        names = ["mean", "team", *self.runs[0].agents]
        samples = np.array([[run.final(f"{self.prefix}return/{n}") for run in self.counted] for n in names])
        return dict(zip(names, _estimates(samples), strict=True))

    @property
    def actions(self) -> str:
        """How the final returns were played. Each seed has chosen for itself."""
        return " and ".join(sorted({run.actions for run in self.counted})) if self.prefix else ""

    def return_with(self, actions: str) -> float:
        """The final return if every seed plays greedily, or samples. NaN unless all have been scored so."""
        samples = np.array([[run.compared.get(actions, np.nan) for run in self.counted]])
        return float(_estimates(samples)[0].centre)

    @property
    def steps(self) -> float:
        return float(np.median([run.step for run in self.counted]))

    @property
    def seconds(self) -> float:
        return float(np.median([run.seconds for run in self.counted]))

    def curve(self, metric: str, axis: str) -> Curve | None:
        if (metric, axis) not in self._curves:
            self._curves[metric, axis] = curve(self.counted, metric, axis, self.options.smooth)
        return self._curves[metric, axis]


@dataclass(frozen=True)
class Task:
    """A scenario with its options."""

    name: str
    title: str
    """The user's label for it, or else its name."""
    groups: list[RunGroup]
    """The best first."""

    @property
    def agents(self) -> list[str]:
        return list(dict.fromkeys(agent for group in self.groups for agent in group.runs[0].agents))


def sort_into_tasks(runs: Sequence[LoggedRun], options: ReportOptions) -> list[Task]:
    by_task = [_groups(each, options) for each in _partition(runs, lambda run: run.task_settings)]
    scenarios = scenario_names([groups[0].runs[0] for groups in by_task])
    names = group_names([[group.runs[0] for group in groups] for groups in by_task])
    known = dict.fromkeys([*(name for both in names.values() for name in both), *scenarios])
    own = read_labels(options.labels, known)
    places = {name: place for place, name in enumerate(own)}
    tasks = []
    for scenario, groups in zip(scenarios, by_task, strict=True):
        for group in groups:
            algo, label = names[group.runs[0]]
            group.label = own.get(label) or own.get(algo, algo) + label.removeprefix(algo)
            group.place = places.get(label, places.get(algo, math.inf))
        _require_distinct([group.label for group in groups], f"groups of {scenario}")
        tasks.append(Task(scenario, own.get(scenario, scenario), groups))
    _require_distinct([task.title for task in tasks], "scenarios")
    return sorted(tasks, key=lambda task: (places.get(task.name, math.inf), natural_order(task.title)))


def _require_distinct(labels: Sequence[str], what: str) -> None:
    for label, *others in _partition(labels, str):
        if others:
            raise UsageError(f"Two {what} would be labelled {label!r}. Give each a label of its own.")


def _estimates(samples: np.ndarray) -> list[Estimate]:
    """One for each row of seeds. NaN for a row that has a gap."""
    rows = np.where(np.isfinite(samples).all(1), estimate(np.nan_to_num(samples)), np.nan).T
    return [Estimate(*row) for row in rows]


def _partition(items: Iterable[T], key: Callable[[T], Hashable]) -> list[list[T]]:
    parts: dict[Hashable, list[T]] = {}
    for item in items:
        parts.setdefault(key(item), []).append(item)
    return list(parts.values())


def _groups(runs: Sequence[LoggedRun], options: ReportOptions) -> list[RunGroup]:
    def compared(run: LoggedRun) -> Hashable:
        """A setting that an older run lacks is the same as an empty one."""
        return frozenset(item for item in run.settings.items() if item[1] and item[0] not in NOT_COMPARED)

    training = "reward_rate" if _is_endless(runs) else "return"
    groups = [RunGroup(*_distinct_seeds(part), options, training) for part in _partition(runs, compared)]
    longest = max(run.trained for group in groups for run in group.counted)
    for group in groups:
        group.full_budget = max(longest, group.runs[0].budget)
        _warn_of_edits(group.runs)
    return sorted(groups, key=lambda x: -options.sign * x.final.centre if x.has_scores else math.inf)


def _is_endless(runs: Sequence[LoggedRun]) -> bool:
    """Whether a run has ended no episode, and not merely because it has just begun."""
    judged = [run for run in runs if run.is_finished] or [max(runs, key=lambda run: run.step)]
    return any("reward_rate/mean" in run.series and "return/mean" not in run.series for run in judged)


def _distinct_seeds(runs: Sequence[LoggedRun]) -> tuple[list[LoggedRun], list[LoggedRun]]:
    """One run for each seed, and the rest."""
    distinct, rest = [], []
    for same_seed in _partition(runs, lambda run: run.settings["seed"]):
        kept, *repeats = sorted(same_seed, key=lambda run: (not run.is_finished, -run.step))
        distinct.append(kept)
        rest += repeats
        for repeat in repeats:
            logging.getLogger("marl_runtime").warning(
                "%s has the settings and the seed of %s, so it is listed but not counted.",
                repeat.name,
                kept.name,
            )
    return sorted(distinct, key=lambda run: natural_order(run.settings["seed"])), rest


def _warn_of_edits(seeds: Sequence[LoggedRun]) -> None:
    first, *others = seeds
    for run in others:
        if edited := [
            path.name for path, digest in run.code.items() if first.code.get(path, digest) != digest
        ]:
            logging.getLogger("marl_runtime").warning(
                "%s and %s count as seeds of one group, but were trained with different versions of %s.",
                first.name,
                run.name,
                ", ".join(edited),
            )
