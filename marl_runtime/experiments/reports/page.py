"""The report's page: one HTML file that loads nothing. Every text from a run passes through `escape`."""

import math
import re
from collections.abc import Iterable, Sequence
from html import escape

import numpy as np

from marl_runtime.experiments.reports import captions
from marl_runtime.experiments.reports.aggregates import Aggregate
from marl_runtime.experiments.reports.assets import SCRIPT, STYLE
from marl_runtime.experiments.reports.figures.canvas import framed_figure, saved
from marl_runtime.experiments.reports.figures.curves import draw_panels
from marl_runtime.experiments.reports.figures.panels import (
    MOST_DRAWN,
    agent_panels,
    group_panels,
    logged_kinds,
    task_panel,
)
from marl_runtime.experiments.reports.figures.styles import Style, Styles
from marl_runtime.experiments.reports.groups import RunGroup, Task
from marl_runtime.experiments.reports.labels import differing_keys
from marl_runtime.experiments.reports.options import ReportOptions
from marl_runtime.experiments.reports.runs import ACTIONS, AXES
from marl_runtime.experiments.reports.statistics import Estimate
from marl_runtime.experiments.reports.tables import runs_of, state_of

_FIGURE_INCHES = 5.6
_MOST_ROWS_ABOVE_FIGURES = 8
_RANGE_PIXELS = 90
_RETURN = (
    "A return is the mean over agents of an episode's summed rewards. The final return is that of the last "
    "evaluation, in which a run plays greedily if that harms no agent and samples its actions otherwise."
)
_METHOD = (
    "Figures and lines are interquartile means over seeds, with 95% bootstrap intervals; few seeds make an "
    "interval too narrow. The time is the median of a run's seconds. "
    "Point at a row to pick out its curves, and click to keep them."
)


def page_html(
    title: str, tasks: Sequence[Task], aggregate: Aggregate | None, styles: Styles, options: ReportOptions
) -> str:
    runs = [run for task in tasks for _, run in runs_of(task)]
    unfinished = sum(not run.is_finished for run in runs)
    counts = f"{captions.counted(len(runs), 'run')} in {captions.counted(len(tasks), 'scenario')}."
    if unfinished:
        counts += f" Unfinished: {unfinished:,}, drawn as thin lines and counted only until a seed finishes."
    sections = [_overview(tasks, styles)] * (len(tasks) > 1)
    sections += [_across(aggregate, styles)] if aggregate else []
    sections += [_section(*x, styles, options) for x in enumerate(tasks)]
    return (
        '<!doctype html>\n<html lang="en"><head><meta charset="utf-8">'
        '<meta name="viewport" content="width=device-width, initial-scale=1">'
        f'<title>{escape(title)}</title><link rel="icon" href="data:,"><style>{STYLE}</style></head>\n'
        f"<body><h1>{escape(title)}</h1><p>{counts}</p><p>{escape(_subject(options))} {_METHOD}</p>\n"
        f"{''.join(sections)}<script>{SCRIPT}</script></body></html>\n"
    )


def _subject(options: ReportOptions) -> str:
    final = "of the last evaluation" if options.metric.startswith("eval/") else "over a run's last tenth"
    subject = f"Groups are ranked by {options.metric}, {final}." if options.metric else _RETURN
    return subject + " Lower is better." * options.lower_is_better


def _heading(task: Task) -> str:
    return task.groups[0].options.metric or "return"


def _across(aggregate: Aggregate, styles: Styles) -> str:
    scores = (
        f'<tr><td class="name">{_swatch(styles[label])}{escape(label)}'
        f"{_flag('fewer steps') * any(group.short_runs for group in groups)}</td>"
        f"<td>{_with_interval(score, 3)}</td></tr>"
        for label, groups, score in aggregate.methods
    )
    chances = [
        (f"{method.label} vs. {rival.label}", [_with_interval(probability, 2)])
        for method, rival, probability in aggregate.shown_improvements
    ]
    note = f"{captions.aggregate_note(aggregate, 'ranges')} {captions.scale_note(aggregate)}"
    return (
        f'<section><h2>Across scenarios</h2><p>{note}</p><div class="split">'
        f"{_table('<th></th><th>normalised interquartile mean</th>', scores)}"
        f"{_named_rows(['probability of improvement'], chances) if chances else ''}</div></section>\n"
    )


def _overview(tasks: Sequence[Task], styles: Styles) -> str:
    links = (
        f'<th class="task" colspan="3"><a href="#task-{n}">{escape(t.title)}</a></th>'
        for n, t in enumerate(tasks)
    )
    column = f'<th class="edge">{escape(_heading(tasks[0]))}</th>'
    columns = f'{column}<th class="left">95% interval</th><th>time</th>' * len(tasks)
    by_label = [{group.label: group for group in task.groups} for task in tasks]
    decimals, rows = [captions.decimals(task) for task in tasks], []
    for label, style in styles.items():
        cells = [f'<td class="name">{_swatch(style)}{escape(label)}</td>']
        for task, groups, places in zip(tasks, by_label, decimals, strict=True):
            if (group := groups.get(label)) is None:
                cells.append('<td class="edge" colspan="3"></td>')
                continue
            final, best = group.final, " best" * (group is task.groups[0])
            cells.append(
                f'<td class="edge{best}">{_number(final.centre, places)}</td>'
                f'<td class="soft left">{_interval(final, places)}{_flags(group)}</td>'
                f"<td>{_duration(group.seconds)}</td>"
            )
        rows.append(f"<tr>{''.join(cells)}</tr>")
    head = f"<th></th>{''.join(links)}</tr><tr><th></th>{columns}"
    return f"<section><h2>All scenarios</h2>{_table(head, rows)}</section>\n"


def _section(number: int, task: Task, styles: Styles, options: ReportOptions) -> str:
    notes = f"<p>The figures show the best {MOST_DRAWN} groups.</p>" * (len(task.groups) > MOST_DRAWN)
    short = [f"{x.label}, {captions.budget_text(x)}" for x in task.groups if x.short_runs]
    notes += f"<p>Fewer steps: {escape('; '.join(short))}.</p>" * bool(short)
    details = {"Return by agent": _agents(task), "Settings that differ": _settings(task), "Runs": _runs(task)}
    folded = (
        f"<details><summary>{name}</summary>{table}</details>" for name, table in details.items() if table
    )
    return (
        f'<section class="study" id="task-{number}"><h2>{escape(task.title)}</h2>'
        f'<div class="{"stack" if _is_wide(task) else "split"}">'
        f"<div>{_ranking(task, styles)}{notes}</div><div>{_figures(task, styles, options)}</div></div>"
        f"{''.join(folded)}</section>\n"
    )


def _ranking(task: Task, styles: Styles) -> str:
    ends = [float(x) for group in task.groups for x in group.final if np.isfinite(x)]
    span, places, rows = (min(ends, default=0.0), max(ends, default=0.0)), captions.decimals(task), []
    has_sampled = any(np.isfinite(group.return_with("sampled")) for group in task.groups)
    compared = ACTIONS if has_sampled and not task.groups[0].options.metric else ()
    for group in task.groups:
        final, style = group.final, styles[group.label]
        both = "".join(f'<td class="soft">{_number(group.return_with(x), places)}</td>' for x in compared)
        rows.append(
            f'<tr data-group="{style.number}"><td class="name">{_swatch(style)}{escape(group.label)}'
            f"{_flags(group)}</td><td>{_number(final.centre, places)}</td>"
            f'<td class="soft left">{_interval(final, places)}</td><td>{_range(final, span, style)}</td>'
            f"{both}"
            f"<td>{len(group.counted)}</td><td>{group.steps:,.0f}</td><td>{_duration(group.seconds)}</td></tr>"
        )
    head = f'<th></th><th>{escape(_heading(task))}</th><th class="left" colspan="2">95% interval</th>'
    head += "".join(f"<th>{actions}</th>" for actions in compared)
    return _table(f"{head}<th>seeds</th><th>steps</th><th>time</th>", rows)


def _is_wide(task: Task) -> bool:
    """A short table stands above its figures, and a long one beside them."""
    return len(task.groups) <= _MOST_ROWS_ABOVE_FIGURES


def _figures(task: Task, styles: Styles, options: ReportOptions) -> str:
    across = 2 if _is_wide(task) else 1
    views = {
        kind.capitalize(): ([task_panel(task, kind, axis)._replace(title="") for axis in AXES], across, 2.9)
        for kind in logged_kinds(task)
    }
    if panels := agent_panels(task):
        views["By agent"] = (panels, across, 2.9) if len(panels) == 2 else (panels, across + 1, 2.4)
    if views and (panels := group_panels(task)):
        views["One by one"] = (panels, 4, 1.9 if _is_wide(task) else 1.15)
    tabs, figures = list[str](), list[str]()
    for name, (panels, columns, height) in views.items():
        figure = framed_figure(across * _FIGURE_INCHES, math.ceil(len(panels) / columns) * height)
        draw_panels(figure, panels, styles, columns, options)
        tabs.append(f'<button aria-pressed="{str(not tabs).lower()}">{name}</button>')
        svg = saved(figure, "svg", f"{task.title}/{name}").decode()
        figures.append(f"<figure{' hidden' * bool(figures)}>{_inline(svg)}</figure>")
    return f'<div class="tabs">{"".join(tabs)}</div>{"".join(figures)}'


def _inline(svg: str) -> str:
    """Matplotlib escapes its texts. Its ids would repeat from figure to figure, so groups lose theirs."""
    svg = re.sub(r'<g id="(line|band)-(\d+)"', r'<g data-\1="\2"', svg[svg.index("<svg") :])
    svg = re.sub(r'<g id="[^"]*"', "<g", re.sub(r' xmlns(:xlink)?="[^"]*"', "", svg, count=2))
    return re.sub(r' d="[^"<>]*"', lambda path: re.sub(r"(?<=\.\d\d)\d+|\n", "", path[0]), svg)


def _agents(task: Task) -> str:
    means = [group.returns["mean"].centre for group in task.groups]
    names, places = ["team", *task.agents], captions.decimals_of(means)
    rows = ((x.label, [_with_interval(x.returns.get(name), places) for name in names]) for x in task.groups)
    return _named_rows(names, rows) if np.isfinite(means).any() else ""


def _settings(task: Task) -> str:
    keys = differing_keys([group.settings for group in task.groups])
    rows = ((group.label, [escape(group.settings.get(key, "")) for key in keys]) for group in task.groups)
    return _named_rows(keys, rows) if keys else ""


def _runs(task: Task) -> str:
    places, rows = captions.decimals(task), []
    for group, run in runs_of(task):
        facts = [
            group.label,
            run.settings["seed"],
            state_of(run, group) + ", stopped early" * run.stopped_early,
            f"{run.step:,}",
            _duration(run.seconds),
        ]
        rows.append((run.name, [*map(escape, facts), _number(run.final(group.metric), places)]))
    return _named_rows(["group", "seed", "state", "steps", "time", _heading(task)], rows)


def _named_rows(titles: Sequence[str], rows: Iterable[tuple[str, Sequence[str]]]) -> str:
    """The titles and each row's name are text. Its cells are HTML."""
    lines = (
        f'<tr><td class="name">{escape(name)}</td>{"".join(f"<td>{cell}</td>" for cell in cells)}</tr>'
        for name, cells in rows
    )
    return _table("".join(f"<th>{escape(title)}</th>" for title in ("", *titles)), lines)


def _table(head: str, rows: Iterable[str]) -> str:
    body = "".join(rows)
    return f'<div class="scroll"><table><thead><tr>{head}</tr></thead><tbody>{body}</tbody></table></div>'


def _flags(group: RunGroup) -> str:
    flags = {
        "unfinished": not group.is_finished,
        "fewer steps": group.is_finished and bool(group.short_runs),
        f"{len(group.counted)} of {len(group.runs)} seeds": len(group.counted) < len(group.runs),
        captions.quantity(group.metric): not group.prefix and not group.options.metric,
        "not logged": not group.has_scores,
        group.actions: "sampled" in group.actions,
    }
    return "".join(_flag(text) for text, applies in flags.items() if applies)


def _flag(text: str) -> str:
    return f'<span class="flag">{escape(text)}</span>'


def _swatch(style: Style) -> str:
    dashes = " ".join(str(2 * length) for length in style.dashes) or "none"
    line = f'<path d="M0 3H26" stroke="{style.colour}" stroke-width="2.5" stroke-dasharray="{dashes}"/>'
    return f'<svg width="26" height="6">{line}</svg>'


def _range(final: Estimate, span: tuple[float, float], style: Style) -> str:
    if np.isnan(final.centre):
        return ""
    centre, low, high = np.interp(np.nan_to_num(final, nan=float(final.centre)), span, (0, _RANGE_PIXELS))
    return (
        f'<svg class="range" width="{_RANGE_PIXELS}" height="10">'
        f'<path d="M0 5H{_RANGE_PIXELS}" stroke="#e3e7ec"/>'
        f'<path d="M{low:.1f} 5H{high:.1f}" stroke="{style.colour}" stroke-width="7" opacity=".35"/>'
        f'<circle cx="{centre:.1f}" cy="5" r="3" fill="{style.colour}"/></svg>'
    )


def _number(value: np.ndarray | float, decimals: int) -> str:
    return "" if np.isnan(value) else f"{value:z,.{decimals}f}".replace("-", "&minus;")


def _interval(final: Estimate, decimals: int) -> str:
    return "" if np.isnan(final.low) else f"{_number(final.low, decimals)} to {_number(final.high, decimals)}"


def _with_interval(final: Estimate | None, decimals: int) -> str:
    if final is None:
        return ""
    return f'{_number(final.centre, decimals)} <span class="soft">{_interval(final, decimals)}</span>'


def _duration(seconds: float) -> str:
    if seconds < 600:
        return f"{seconds:.1f} s"
    return f"{seconds / 60:.0f} min" if seconds < 3 * 3600 else f"{seconds / 3600:.1f} h"
