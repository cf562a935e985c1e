"""Runs sorted into tasks, whose returns are never pooled, and within a task into groups of seeds."""

import logging
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import PurePath
from typing import TypeVar

import numpy as np

from marl_runtime.experiments.reports.runs import LoggedRun
from marl_runtime.experiments.reports.statistics import Estimate, curve, estimate
from marl_runtime.experiments.saved_runs import NO_BEARING_ON_RESULTS, natural_order

T = TypeVar("T")
Settings = Mapping[str, str]

_NOT_COMPARED = {"seed", "log_interval", "eval_interval", *NO_BEARING_ON_RESULTS}
_MOST_KEYS_IN_FULL = 3


@dataclass(eq=False)
class RunGroup:
    """Runs that differ only in their seed."""

    label: str
    runs: list[LoggedRun]
    repeats: list[LoggedRun]
    """Further runs with a seed that one of `runs` has. They are no independent samples, so none counts."""
    _curves: dict[tuple[str, str], tuple[np.ndarray, Estimate] | None] = field(default_factory=dict)

    @property
    def settings(self) -> Settings:
        return self.runs[0].settings

    @cached_property
    def counted(self) -> list[LoggedRun]:
        """The finished runs, or until there is one, those that have logged a return."""
        finished = [run for run in self.runs if run.is_finished]
        return finished or [run for run in self.runs if run.series] or self.runs

    @property
    def is_finished(self) -> bool:
        return self.counted[0].is_finished

    @cached_property
    def prefix(self) -> str:
        """Of the metric that the final returns come from: evaluations, where every counted run has one."""
        return "eval/" if all("eval/return/mean" in run.series for run in self.counted) else ""

    @cached_property
    def finals(self) -> dict[str, Estimate]:
        """For "mean", "team" and each agent. NaN where no episode has ended yet."""
        names = ["mean", "team", *self.runs[0].agents]
        samples = np.array([[run.final(f"{self.prefix}return/{n}") for run in self.counted] for n in names])
        known = np.isfinite(samples).all(1)
        rows = np.where(known, estimate(np.nan_to_num(samples)), np.nan).T
        return {name: Estimate(*row) for name, row in zip(names, rows, strict=True)}

    @property
    def actions(self) -> str:
        """How the final returns were played. Each seed has chosen for itself."""
        return " and ".join(sorted({run.actions for run in self.counted})) if self.prefix else ""

    def final_with(self, actions: str) -> float:
        """The final return if every seed plays greedily, or samples. NaN unless all have been scored so."""
        samples = np.array([[run.compared.get(actions, np.nan) for run in self.counted]])
        return float(estimate(samples).centre[0]) if np.isfinite(samples).all() else np.nan

    @property
    def steps(self) -> float:
        return float(np.median([run.step for run in self.counted]))

    @property
    def seconds(self) -> float:
        return float(np.median([run.seconds for run in self.counted]))

    def curve(self, metric: str, axis: str) -> tuple[np.ndarray, Estimate] | None:
        if (metric, axis) not in self._curves:
            self._curves[metric, axis] = curve(self.counted, metric, axis)
        return self._curves[metric, axis]


@dataclass(frozen=True)
class Task:
    """A scenario with its options."""

    title: str
    groups: list[RunGroup]
    """Highest final return first."""

    @property
    def agents(self) -> list[str]:
        return list(dict.fromkeys(agent for group in self.groups for agent in group.runs[0].agents))


def sort_into_tasks(runs: Sequence[LoggedRun]) -> list[Task]:
    by_task = _partition(runs, lambda run: tuple(_task_settings(run).items()))
    settings = [_task_settings(each[0]) for each in by_task]
    tasks = [Task(title, _groups(each)) for title, each in zip(_titles(settings), by_task, strict=True)]
    return sorted(tasks, key=lambda task: natural_order(task.title))


def differing_keys(settings: Sequence[Settings]) -> list[str]:
    keys = dict.fromkeys(key for each in settings for key in each if key not in _NOT_COMPARED)
    return [key for key in keys if len({each.get(key) for each in settings}) > 1]


def _partition(items: Iterable[T], key: Callable[[T], Hashable]) -> list[list[T]]:
    parts: dict[Hashable, list[T]] = {}
    for item in items:
        parts.setdefault(key(item), []).append(item)
    return list(parts.values())


def _task_settings(run: LoggedRun) -> dict[str, str]:
    return {key: value for key, value in run.settings.items() if key == "scenario" or key.startswith("env.")}


def _titles(settings: Sequence[Settings]) -> list[str]:
    """A scenario's file goes by its bare name, unless another has the same."""
    short = {s["scenario"]: PurePath(s["scenario"]).name for s in settings if ".py:" in s["scenario"]}
    uses = Counter(short.values())
    names = {scenario: name for scenario, name in short.items() if uses[name] == 1}
    options = [
        [f"{k.removeprefix('env.')}={v}" for k, v in each.items() if k != "scenario"] for each in settings
    ]
    return [
        " ".join([names.get(s["scenario"], s["scenario"]), *own])
        for s, own in zip(settings, options, strict=True)
    ]


def _groups(runs: Sequence[LoggedRun]) -> list[RunGroup]:
    def compared(run: LoggedRun) -> Hashable:
        return frozenset(item for item in run.settings.items() if item[0] not in _NOT_COMPARED)

    groups = []
    for same_algo in _partition(runs, lambda run: run.settings["algo"]):
        parts = _partition(same_algo, compared)
        keys = _telling_keys([part[0].settings for part in parts])
        for part in parts:
            settings = part[0].settings
            label = " ".join([settings["algo"], *(f"{key}={settings.get(key, 'unset')}" for key in keys)])
            groups.append(_group(label, part))
    return sorted(groups, key=lambda group: -np.nan_to_num(group.finals["mean"].centre, nan=-np.inf))


def _telling_keys(settings: Sequence[Settings]) -> list[str]:
    """All that differ if they are few; otherwise just enough to tell the groups apart."""
    keys = differing_keys(settings)
    if len(keys) <= _MOST_KEYS_IN_FULL:
        return keys
    chosen: list[str] = []

    def told_apart(*more: str) -> int:
        return len({tuple(each.get(key) for key in (*chosen, *more)) for each in settings})

    while told_apart() < len(settings):
        chosen.append(max(keys, key=told_apart))
    return chosen


def _group(label: str, runs: Sequence[LoggedRun]) -> RunGroup:
    group = RunGroup(label, [], [])
    for same_seed in _partition(runs, lambda run: run.settings["seed"]):
        kept, *repeats = sorted(same_seed, key=lambda run: (not run.is_finished, -run.step))
        group.runs.append(kept)
        group.repeats += repeats
        for repeat in repeats:
            logging.getLogger("marl_runtime").warning(
                "%s has the settings and the seed of %s, so it is listed but not counted.",
                repeat.name,
                kept.name,
            )
    group.runs.sort(key=lambda run: natural_order(run.settings["seed"]))
    first, *others = group.runs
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
    return group
