"""Methods compared across tasks, by normalised scores."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import NamedTuple

import numpy as np

from marl_runtime.errors import unknown_name
from marl_runtime.experiments.reports.groups import RunGroup, Task
from marl_runtime.experiments.reports.options import EVERY_TASK, ReportOptions
from marl_runtime.experiments.reports.statistics import (
    Estimate,
    estimate_across_tasks,
    probability_of_improvement,
)

_MOST_PAIRED = 16
_MOST_PAIRS_SHOWN = 15


class Method(NamedTuple):
    """The groups that have one label, one from each task."""

    label: str
    groups: list[RunGroup]
    score: Estimate


class Improvement(NamedTuple):
    method: Method
    rival: Method
    probability: Estimate


@dataclass(frozen=True)
class Aggregate:
    methods: list[Method]
    """The best first."""
    improvements: list[Improvement]
    ranges: list[tuple[float, float]]
    """For each task, the values that became 0 and 1."""
    given_ranges: int
    """How many of them are the user's."""

    @property
    def groups(self) -> list[RunGroup]:
        return [group for method in self.methods for group in method.groups]

    @property
    def shown_improvements(self) -> list[Improvement]:
        """All if they are few, or else those of the best method."""
        few = len(self.improvements) <= _MOST_PAIRS_SHOWN
        return [each for each in self.improvements if few or each.method is self.methods[0]]


def aggregate(tasks: Sequence[Task], options: ReportOptions) -> Aggregate | None:
    """Of the labels that have a score in every task. None if there is no such label, or only one task."""
    given = _given_ranges(tasks, options)
    if len(tasks) < 2:
        return None
    by_label: dict[str, list[RunGroup]] = {}
    for group in (group for task in tasks for group in task.groups if group.has_scores):
        by_label.setdefault(group.label, []).append(group)
    whole = {label: groups for label, groups in by_label.items() if len(groups) == len(tasks)}
    if missing := [label for label in by_label if label not in whole]:
        logging.getLogger("marl_runtime").warning(
            "These have no score in some scenario, so they are not compared across scenarios: %s.",
            "; ".join(missing),
        )
    if not whole:
        return None
    ranges = []
    for own, groups in zip(given, zip(*whole.values(), strict=True), strict=True):
        scores = np.concatenate([group.scores for group in groups])
        low, high = own or (float(scores.min()), float(scores.max()))
        ranges.append((high, low) if options.lower_is_better else (low, high))
    normalised = {
        label: [_normalised(group.scores, *ends) for group, ends in zip(groups, ranges, strict=True)]
        for label, groups in whole.items()
    }
    methods = [Method(label, whole[label], estimate_across_tasks(x)) for label, x in normalised.items()]
    methods.sort(key=lambda method: -method.score.centre)
    improvements = [
        Improvement(one, other, probability_of_improvement(normalised[one.label], normalised[other.label]))
        for one, other in combinations(methods[:_MOST_PAIRED], 2)
    ]
    return Aggregate(methods, improvements, ranges, sum(map(bool, given)))


def _normalised(scores: np.ndarray, worst: float, best: float) -> np.ndarray:
    """Where every run has the same score, none is good or bad."""
    return (scores - worst) / (best - worst) if best != worst else np.full_like(scores, 0.5)


def _given_ranges(tasks: Sequence[Task], options: ReportOptions) -> list[tuple[float, float] | None]:
    ranges, known = options.ranges, dict.fromkeys(x for task in tasks for x in (task.name, task.title))
    if unknown := ranges.keys() - {EVERY_TASK, *known}:
        raise unknown_name("scenario", min(unknown), known)
    return [ranges.get(task.name) or ranges.get(task.title) or ranges.get(EVERY_TASK) for task in tasks]
