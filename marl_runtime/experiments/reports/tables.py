"""A report's numbers as CSV."""

import csv
import io
import math
from collections.abc import Iterator, Sequence
from itertools import product
from typing import Any

from marl_runtime.experiments.reports.aggregates import Aggregate
from marl_runtime.experiments.reports.figures.panels import agent_panels, logged_kinds, task_panel
from marl_runtime.experiments.reports.groups import RunGroup, Task
from marl_runtime.experiments.reports.labels import differing_keys
from marl_runtime.experiments.reports.runs import ACTIONS, AXES, LoggedRun
from marl_runtime.experiments.reports.statistics import Estimate

_FORMULA_STARTS = ("=", "+", "-", "@")
_CURVE_COLUMNS = ("scenario", "group", "metric", "axis", "x", "value", "value/low", "value/high", "seeds")


def summary_csv(tasks: Sequence[Task]) -> bytes:
    return _csv([_summary_row(task, group) for task in tasks for group in task.groups])


def runs_csv(tasks: Sequence[Task]) -> bytes:
    listed = [(task, group, run) for task in tasks for group, run in runs_of(task)]
    keys = [key for key in differing_keys([run.settings for *_, run in listed]) if key != "scenario"]
    rows = [_run_row(*each) for each in listed]
    taken = {column for row in rows for column in row}
    for row, (*_, run) in zip(rows, listed, strict=True):
        row |= {"setting/" * (key in taken) + key: _number_or_text(run.settings.get(key, "")) for key in keys}
    return _csv(rows)


def curves_csv(tasks: Sequence[Task]) -> bytes:
    """Each point of each curve, also of the groups that figures have no room for."""
    lines: list[Sequence[Any]] = [_CURVE_COLUMNS]
    for task in tasks:
        panels = [task_panel(task, kind, axis) for kind in logged_kinds(task) for axis in AXES]
        for panel, group in product([*panels, *agent_panels(task)], task.groups):
            if found := group.curve(panel.metric, panel.axis):
                names = (task.title, group.label, panel.metric, panel.axis)
                points = zip(*(column.tolist() for column in (found.x, *found.y)), strict=True)
                lines += [(*names, *point, len(group.counted)) for point in points]
    return _text(lines)


def aggregate_csv(aggregate: Aggregate, tasks: Sequence[Task]) -> bytes:
    scales = {
        f"{end}/{task.title}": value
        for task, ends in zip(tasks, aggregate.ranges, strict=True)
        for end, value in zip(("zero", "one"), ends, strict=True)
    }
    rows = [
        {"group": method.label, **_columns("iqm", method.score), "scenarios": len(method.groups)}
        | {"runs": sum(len(group.counted) for group in method.groups)}
        | {"short_runs": sum(len(group.short_runs) for group in method.groups), **scales}
        for method in aggregate.methods
    ]
    return _csv(rows)


def improvement_csv(aggregate: Aggregate) -> bytes:
    rows = [
        {"group": method.label, "over": rival.label, **_columns("probability", probability)}
        for method, rival, probability in aggregate.improvements
    ]
    return _csv(rows)


def runs_of(task: Task) -> Iterator[tuple[RunGroup, LoggedRun]]:
    return ((group, run) for group in task.groups for run in (*group.runs, *group.repeats))


def state_of(run: LoggedRun, group: RunGroup) -> str:
    return "repeated seed" if run in group.repeats else "finished" if run.is_finished else "unfinished"


def source_of(group: RunGroup) -> str:
    return "evaluation" if group.prefix else "training"


def _run_row(task: Task, group: RunGroup, run: LoggedRun) -> dict[str, Any]:
    return (
        {"run": run.name, "scenario": task.title, "group": group.label, "seed": int(run.settings["seed"])}
        | {"state": state_of(run, group), "counted": run in group.counted}
        | {"step": run.step, "seconds": run.seconds, "source": source_of(group)}
        | {f"return/{name}": run.final(f"{group.prefix}return/{name}") for name in group.returns}
        | {"actions": run.actions if group.prefix else ""}
        | {f"{actions}/return/mean": run.compared.get(actions, math.nan) for actions in ACTIONS}
        | {"metric": group.metric, "value": run.final(group.metric), "stopped_early": run.stopped_early}
    )


def _summary_row(task: Task, group: RunGroup) -> dict[str, Any]:
    row = {"scenario": task.title, "group": group.label, "seeds": len(group.counted), "runs": len(group.runs)}
    row |= {"finished": group.is_finished, "steps": round(group.steps), "seconds": round(group.seconds, 3)}
    row["source"] = source_of(group)
    for name, final in group.returns.items():
        row |= _columns(f"return/{name}", final)
    row |= {"actions": group.actions} | {f"{x}/return/mean": group.return_with(x) for x in ACTIONS}
    return row | {
        "metric": group.metric,
        **_columns("value", group.final),
        "short_runs": len(group.short_runs),
    }


def _columns(name: str, estimate: Estimate) -> dict[str, float]:
    return {f"{name}{end}": float(x) for end, x in zip(("", "/low", "/high"), estimate, strict=True)}


def _number_or_text(text: str) -> Any:
    """A negative number is no formula, and needs no guard."""
    try:
        return float(text) if text.startswith("-") else text
    except ValueError:
        return text


def _csv(rows: Sequence[dict[str, Any]]) -> bytes:
    columns = list(dict.fromkeys(key for row in rows for key in row))
    return _text([columns, *([row.get(column, "") for column in columns] for row in rows)])


def _text(lines: Sequence[Sequence[Any]]) -> bytes:
    text = io.StringIO()
    csv.writer(text).writerows(map(_cell, line) for line in lines)
    return text.getvalue().encode(errors="replace")


def _cell(value: Any) -> Any:
    """A leading apostrophe keeps a spreadsheet from running text as a formula."""
    if isinstance(value, str) and value.lstrip().startswith(_FORMULA_STARTS):
        return f"'{value}"
    return "" if isinstance(value, float) and math.isnan(value) else value
