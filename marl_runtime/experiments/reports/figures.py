"""A report's figures. They are drawn without pyplot, so no screen is needed and no global state changes."""

import math
import textwrap
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from io import BytesIO
from typing import Any, NamedTuple

import matplotlib.style
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import EngFormatter, FuncFormatter, MaxNLocator

from marl_runtime.experiments.reports.groups import RunGroup, Task
from marl_runtime.experiments.reports.statistics import curve
from marl_runtime.experiments.reports.styles import Style

MOST_DRAWN = 48
"""Groups of one task, the best first."""

_AXIS_TITLES = {"step": "env steps", "seconds": "wall time (s)"}
_MOST_WITH_STRONG_BANDS = 8
_LOG_TIME_RATIO = 8
_CROPPED_PERCENT = 1
_LONGEST_LABEL = 60
_LOOK: Any = {
    "font.size": 9,
    "axes.titlesize": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": "#9aa3ad",
    "axes.grid": True,
    "axes.axisbelow": True,
    "axes.formatter.useoffset": False,
    "axes.xmargin": 0.01,
    "grid.color": "#e9ecf0",
    "xtick.color": "#4b5563",
    "ytick.color": "#4b5563",
    "legend.frameon": False,
    "text.parse_math": False,  # A $ in a name stays a $.
    "svg.fonttype": "none",
    "pdf.fonttype": 42,  # Publishers refuse the default, Type 3.
}
_UNDATED: dict[str, Any] = {
    "svg": dict.fromkeys(["Date", "Creator", "Format", "Type"]),
    "pdf": {"CreationDate": None},
}

Styles = Mapping[str, Style]


class Panel(NamedTuple):
    title: str
    groups: Sequence[RunGroup]
    metric: str
    axis: str
    behind: Sequence[RunGroup] = ()
    """Drawn in grey, for comparison."""


@contextmanager
def report_look() -> Iterator[None]:
    """Must be held while figures are made and saved."""
    with matplotlib.style.context(["default", _LOOK]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        yield


def saved(figure: Figure, kind: str, salt: str = "") -> bytes:
    """SVGs on one page need different salts, or one would be clipped by another's paths."""
    content = BytesIO()
    with matplotlib.rc_context({"svg.hashsalt": salt}):
        figure.savefig(content, format=kind, dpi=150, metadata=_UNDATED.get(kind))
    return content.getvalue()


def curves_figure(
    panels: Sequence[Panel], styles: Styles, columns: int, size: tuple[float, float], legend: bool
) -> Figure:
    """`size` is one panel's, in inches."""
    columns = min(columns, len(panels))
    rows = math.ceil(len(panels) / columns)
    drawn = {group.label for panel in panels for group in panel.groups[:MOST_DRAWN] if legend}
    labels = {label: _short(label) for label in styles if label in drawn}
    widest = max(map(len, labels.values()), default=0)
    legend_columns = max(int(columns * size[0] / (0.75 + 0.075 * widest)), 1)
    height = rows * size[1] + 0.2 * math.ceil(len(labels) / legend_columns)
    figure = Figure((columns * size[0], height), layout="constrained")
    for index, panel in enumerate(panels):
        twin = figure.axes[0] if index and panel.behind else None
        axes = figure.add_subplot(rows, columns, index + 1, sharex=twin, sharey=twin)
        _draw_curves(axes, panel, styles)
        if not panel.behind or index // columns == rows - 1:
            axes.set_xlabel(_AXIS_TITLES[panel.axis])
        if not panel.behind or index % columns == 0:
            axes.set_ylabel(f"{'evaluation' if panel.metric.startswith('eval/') else 'training'} return")
        else:
            axes.tick_params(labelleft=False)
    if labels:
        handles = [Line2D([], [], **_line(styles[label])) for label in labels]
        figure.legend(
            handles, labels.values(), loc="outside lower center", ncols=legend_columns, handlelength=3
        )
    return figure


def finals_figure(tasks: Sequence[Task], styles: Styles, columns: int) -> Figure:
    """Each group's final return and interval, over a tick for each seed."""
    columns = min(columns, len(tasks))
    rows, drawn = math.ceil(len(tasks) / columns), [task.groups[:MOST_DRAWN] for task in tasks]
    width = 4 + 0.07 * max(len(_short(group.label)) for groups in drawn for group in groups)
    figure = Figure((columns * width, rows * (1.1 + 0.22 * max(map(len, drawn)))), layout="constrained")
    for index, (task, groups) in enumerate(zip(tasks, drawn, strict=True)):
        axes = figure.add_subplot(rows, columns, index + 1)
        for place, group in enumerate(groups):
            final, colour = group.finals["mean"], styles[group.label].colour
            seeds = [run.final(f"{group.prefix}return/mean") for run in group.counted]
            axes.plot(
                [final.low, final.high], [place] * 2, color=colour, alpha=0.3, lw=7, solid_capstyle="butt"
            )
            axes.plot(seeds, [place] * len(seeds), "|", color=colour, markersize=7)
            axes.plot(final.centre, place, "o", color=colour, markersize=5)
        axes.set_yticks(range(len(groups)), [_short(group.label) + _caveat(group) for group in groups])
        axes.set(title=_wrapped(task.title), xlabel="final return", ylim=(len(groups) - 0.4, -0.6))
        axes.margins(x=0.04)
    return figure


def _draw_curves(axes: Axes, panel: Panel, styles: Styles) -> None:
    groups, shown = panel.groups[:MOST_DRAWN], []
    for group in panel.behind:
        if found := group.curve(panel.metric, panel.axis):
            axes.plot(found[0], found[1].centre, color="#d5dae1", linewidth=0.7)
            shown.append(found)
    for group in reversed(groups):
        style = styles[group.label]
        if found := group.curve(panel.metric, panel.axis):
            x, (centre, low, high) = found
            alpha = 0.18 if len(groups) <= _MOST_WITH_STRONG_BANDS else 0.06
            axes.fill_between(x, low, high, color=style.colour, alpha=alpha, lw=0, gid=f"band-{style.number}")
            axes.plot(
                x, centre, marker="o" if len(x) == 1 else "", gid=f"line-{style.number}", **_line(style)
            )
            shown.append(found)
        for run in group.runs:
            if not run.is_finished and (own := curve([run], panel.metric, panel.axis)):
                axes.plot(own[0], own[1].centre, color=style.colour, lw=0.6, gid=f"line-{style.number}")
    axes.set_title(_wrapped(panel.title, 22 if panel.behind else 44))
    axes.xaxis.set_major_locator(MaxNLocator(3 if panel.behind else 6, steps=[1, 2, 5, 10]))
    axes.xaxis.set_major_formatter(EngFormatter(sep="") if panel.axis == "step" else "{x:g}")
    if not shown:
        axes.text(0.5, 0.5, "nothing logged", ha="center", color="#6b7280", transform=axes.transAxes)
    elif len(shown) > _MOST_WITH_STRONG_BANDS:
        _crop(axes, [found.centre for _, found in shown])
    ends = [x[-1] for x, _ in shown]
    if panel.axis == "seconds" and ends and max(ends) > _LOG_TIME_RATIO * min(ends) > 0:
        axes.set_xscale("log")
        axes.set_xlim(left=max(min(ends) / 20, min(x[0] for x, _ in shown)))
        axes.xaxis.set_major_formatter(FuncFormatter(lambda x, _: f"{x:g}"))
        axes.tick_params(axis="x", which="minor", labelbottom=False)


def _crop(axes: Axes, curves: Sequence[np.ndarray]) -> None:
    """Among many curves, one early plunge would flatten all the rest. Every curve's end stays in view."""
    values = np.concatenate(curves)
    low, high = min(np.percentile(values, _CROPPED_PERCENT), *(each[-1] for each in curves)), values.max()
    if high > low:
        axes.set_ylim(low - 0.04 * (high - low), high + 0.06 * (high - low))


def _line(style: Style) -> dict[str, Any]:
    return {"color": style.colour, "linewidth": 1.4, "linestyle": (0, style.dashes) if style.dashes else "-"}


def _caveat(group: RunGroup) -> str:
    return " (unfinished)" * (not group.is_finished) + " (training)" * (not group.prefix)


def _short(label: str) -> str:
    half = _LONGEST_LABEL // 2
    return label if len(label) <= _LONGEST_LABEL else f"{label[:half]}…{label[-half:]}"


def _wrapped(title: str, width: int = 44) -> str:
    return textwrap.fill(title, width, max_lines=3, placeholder="…")
