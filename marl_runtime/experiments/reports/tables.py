"""A report's numbers as CSV: one row for each group, and one for each run."""

import csv
import io
import math
from collections.abc import Iterator, Sequence
from typing import Any

from marl_runtime.experiments.reports.groups import RunGroup, Task, differing_keys
from marl_runtime.experiments.reports.runs import ACTIONS, LoggedRun

_FORMULA_STARTS = ("=", "+", "-", "@")


def summary_csv(tasks: Sequence[Task]) -> bytes:
    return _csv([_summary_row(task, group) for task in tasks for group in task.groups])


def runs_csv(tasks: Sequence[Task]) -> bytes:
    listed = [(task, group, run) for task in tasks for group, run in runs_of(task)]
    keys = [key for key in differing_keys([run.settings for *_, run in listed]) if key != "scenario"]
    rows = [
        {"run": run.name, "scenario": task.title, "group": group.label, "seed": int(run.settings["seed"])}
        | {"state": state_of(run, group), "counted": run in group.counted}
        | {"step": run.step, "seconds": run.seconds, "source": source_of(group)}
        | {f"return/{name}": run.final(f"{group.prefix}return/{name}") for name in group.finals}
        | {"actions": run.actions if group.prefix else ""}
        | {f"{actions}/return/mean": run.compared.get(actions, math.nan) for actions in ACTIONS}
        | {key: _number_or_text(run.settings.get(key, "")) for key in keys}
        for task, group, run in listed
    ]
    return _csv(rows)


def runs_of(task: Task) -> Iterator[tuple[RunGroup, LoggedRun]]:
    return ((group, run) for group in task.groups for run in (*group.runs, *group.repeats))


def state_of(run: LoggedRun, group: RunGroup) -> str:
    return "repeated seed" if run in group.repeats else "finished" if run.is_finished else "unfinished"


def source_of(group: RunGroup) -> str:
    return "evaluation" if group.prefix else "training"


def _summary_row(task: Task, group: RunGroup) -> dict[str, Any]:
    row = {"scenario": task.title, "group": group.label, "seeds": len(group.counted), "runs": len(group.runs)}
    row |= {"finished": group.is_finished, "steps": round(group.steps), "seconds": round(group.seconds, 3)}
    row["source"] = source_of(group)
    for name, final in group.finals.items():
        row |= {f"return/{name}{end}": float(x) for end, x in zip(("", "/low", "/high"), final, strict=True)}
    return row | {"actions": group.actions} | {f"{x}/return/mean": group.final_with(x) for x in ACTIONS}


def _number_or_text(text: str) -> Any:
    """A negative number is no formula, and needs no guard."""
    try:
        return float(text) if text.startswith("-") else text
    except ValueError:
        return text


def _csv(rows: Sequence[dict[str, Any]]) -> bytes:
    text, columns = io.StringIO(), list(dict.fromkeys(key for row in rows for key in row))
    lines = [columns, *([row.get(column, "") for column in columns] for row in rows)]
    csv.writer(text).writerows(map(_cell, line) for line in lines)
    return text.getvalue().encode()


def _cell(value: Any) -> Any:
    """A leading apostrophe keeps a spreadsheet from running text as a formula."""
    if isinstance(value, str) and value.lstrip().startswith(_FORMULA_STARTS):
        return f"'{value}"
    return "" if isinstance(value, float) and math.isnan(value) else value
