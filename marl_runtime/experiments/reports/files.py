"""Everything that a report writes, by file name."""

from collections.abc import Iterator, Sequence

from marl_runtime.experiments.outputs import file_names
from marl_runtime.experiments.reports.figures import (
    Panel,
    Styles,
    curves_figure,
    finals_figure,
    report_look,
    saved,
)
from marl_runtime.experiments.reports.groups import Task
from marl_runtime.experiments.reports.page import page_html
from marl_runtime.experiments.reports.panels import agent_panels, group_panels, logged_kinds
from marl_runtime.experiments.reports.runs import AXES
from marl_runtime.experiments.reports.styles import styles_of
from marl_runtime.experiments.reports.tables import runs_csv, summary_csv

PAGE = "report.html"
_COLUMNS, _SMALL_COLUMNS = 3, 6
_PANEL_INCHES, _LONE_PANEL_INCHES, _SMALL_PANEL_INCHES = (4.8, 3.8), (6.8, 4.2), (2.1, 1.7)


def report_files(title: str, tasks: Sequence[Task], kind: str) -> dict[str, bytes]:
    styles = styles_of(tasks)
    with report_look():
        files = {PAGE: page_html(title, tasks, styles).encode(), **dict(_figure_files(tasks, styles, kind))}
    return files | {"summary.csv": summary_csv(tasks), "runs.csv": runs_csv(tasks)}


def _figure_files(tasks: Sequence[Task], styles: Styles, kind: str) -> Iterator[tuple[str, bytes]]:
    prefixes = {name: prefix for task in tasks for name, prefix in logged_kinds(task).items()}
    curves = {
        f"{name}-by-{axis}": [Panel(task.title, task.groups, f"{prefix}return/mean", axis) for task in tasks]
        for name, prefix in prefixes.items()
        for axis in AXES
    }
    names = file_names(task.title for task in tasks)
    for task in tasks:
        if panels := agent_panels(task):
            curves[f"agents-{names[task.title]}"] = panels
        if panels := group_panels(task):
            figure = curves_figure(panels, styles, _SMALL_COLUMNS, _SMALL_PANEL_INCHES, legend=False)
            yield f"groups-{names[task.title]}.{kind}", saved(figure, kind)
    for name, panels in curves.items():
        size = _PANEL_INCHES if len(panels) > 1 else _LONE_PANEL_INCHES
        yield f"{name}.{kind}", saved(curves_figure(panels, styles, _COLUMNS, size, legend=True), kind)
    yield f"final.{kind}", saved(finals_figure(tasks, styles, _COLUMNS), kind)
