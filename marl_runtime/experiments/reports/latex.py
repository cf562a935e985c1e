"""The final values as a LaTeX table that needs no package. Every text passes through `escape`."""

import re
import unicodedata
from collections.abc import Sequence

import numpy as np

from marl_runtime.experiments.reports import captions
from marl_runtime.experiments.reports.aggregates import Aggregate
from marl_runtime.experiments.reports.groups import RunGroup, Task
from marl_runtime.experiments.reports.labels import plain
from marl_runtime.experiments.reports.statistics import Estimate

_DIGITS = 3
_GREEK = (
    "alpha beta gamma delta varepsilon zeta eta theta iota kappa lambda mu nu xi o pi rho varsigma sigma tau "
    "upsilon varphi chi psi omega"
)
_CAPITAL_GREEK = ("Gamma", "Delta", "Theta", "Lambda", "Xi", "Pi", "Sigma", "Upsilon", "Phi", "Psi", "Omega")
_SYMBOLS = (
    {chr(ord("\N{GREEK SMALL LETTER ALPHA}") + n): rf"\{name}" for n, name in enumerate(_GREEK.split())}
    | {unicodedata.lookup(f"GREEK CAPITAL LETTER {x}".replace("bda", "da")): rf"\{x}" for x in _CAPITAL_GREEK}
    | {"\N{GREEK SMALL LETTER OMICRON}": "o", "\N{MINUS SIGN}": "-", "≤": r"\leq", "≥": r"\geq"}
    | {"≈": r"\approx", "≠": r"\neq", "∞": r"\infty", "†": r"\dagger", "‡": r"\ddagger"}
)
_ESCAPES = str.maketrans(
    {x: rf"\{x}" for x in "#$%&_{}"}
    | {x: f"{{{x}}}" for x in "[]*"}  # At the start of a row, they would be options of the \\ before it.
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}"}
    | {'"': r"\texttt{\char34}", "`": r"\`{}"}
    | {letter: f"${command}$" for letter, command in _SYMBOLS.items()}
)
_PREAMBLE = r"""% To be read into a table environment. With booktabs loaded it has that package's rules,
% and with graphicx it shrinks to the width of the line.
\begingroup\small
\providecommand{\toprule}{\hline}\providecommand{\midrule}{\hline}\providecommand{\bottomrule}{\hline}%
"""


def escape(text: str) -> str:
    """LaTeX that prints `text` as it is."""
    unjoined = re.sub(r"([-',])(?=\1)", "\\1\0", unicodedata.normalize("NFC", plain(text)))
    return unjoined.translate(_ESCAPES).replace("\0", "{}")


def table_tex(tasks: Sequence[Task], labels: Sequence[str], aggregate: Aggregate | None) -> bytes:
    """Whichever are more, labels or tasks, go down the rows."""
    groups = [group for task in tasks for group in task.groups if group.has_scores]
    columns = [[escape(task.title), *_task_cells(task, labels, groups)] for task in tasks]
    if aggregate:
        columns.append(["Normalised IQM", *_aggregate_cells(aggregate, labels)])
    columns.insert(0, ["", *map(escape, labels)])
    is_by_task = len(tasks) > len(labels)
    head, *rows = columns if is_by_task else zip(*columns, strict=True)
    body = [" & ".join(row) + r" \\" for row in rows]
    if aggregate and is_by_task:
        body.insert(-1, r"\midrule")
    lines = [
        rf"\sbox0{{\begin{{tabular}}{{l{'r' * (len(head) - 1)}}}",
        *(r"\toprule", " & ".join(head) + r" \\", r"\midrule", *body, r"\bottomrule"),
        r"\end{tabular}}%",
        r"\ifdefined\resizebox\ifdim\wd0>\linewidth\sbox0{\resizebox{\linewidth}{!}{\usebox0}}\fi\fi",
        r"\begin{minipage}{\wd0}\usebox0\par\smallskip\footnotesize\raggedright",
        escape(_note(tasks, groups, aggregate)),
        r"\end{minipage}%",
        r"\endgroup",
    ]
    return (_PREAMBLE + "\n".join(lines) + "\n").encode()


def _note(tasks: Sequence[Task], groups: Sequence[RunGroup], aggregate: Aggregate | None) -> str:
    if not groups:
        return "Nothing has been logged yet."
    quantity = captions.final_quantity(groups)
    notes = [f"Values: {quantity}."]
    notes.append(captions.method_note(groups, "brackets"))
    if aggregate:
        notes.append("The normalised IQM pools the scenarios, and its bootstrap is stratified by them.")
        notes.append(captions.scale_note(aggregate))
    return " ".join([*notes, captions.marks_note(tasks, groups)])


def _task_cells(task: Task, labels: Sequence[str], among: Sequence[RunGroup]) -> list[str]:
    groups = {group.label: group for group in task.groups if group.has_scores}
    cells = _cells([group.final for group in groups.values()], captions.decimals(task, _DIGITS))
    by_label = {
        label: _marked(cell, captions.marks([group], among), captions.seeds_mark([group], among))
        for (label, group), cell in zip(groups.items(), cells, strict=True)
    }
    return [by_label.get(label, "--") for label in labels]


def _aggregate_cells(aggregate: Aggregate, labels: Sequence[str]) -> list[str]:
    cells = _cells([method.score for method in aggregate.methods], _DIGITS - 1)
    by_label = {
        method.label: _marked(cell, captions.marks(method.groups, aggregate.groups))
        for method, cell in zip(aggregate.methods, cells, strict=True)
    }
    return [by_label.get(label, "--") for label in labels]


def _cells(ranked: Sequence[Estimate], places: int) -> list[str]:
    """The first is the best. It is bold, as is any that rounds to the same."""
    centres = [f"{each.centre:z.{places}f}" for each in ranked]
    cells = []
    for centre, (_, low, high) in zip(centres, ranked, strict=True):
        is_best = centre == centres[0] and len(ranked) > 1
        cell = rf"{{\boldmath${centre}$}}" if is_best else f"${centre}$"
        cells.append(
            cell if np.isnan(low) else rf"{cell} {{\scriptsize$[{low:z.{places}f}, {high:z.{places}f}]$}}"
        )
    return cells


def _marked(cell: str, marks: str, seeds: str = "") -> str:
    """Marks take no room, so that the numbers stay in line."""
    return (
        cell
        + rf" {{\scriptsize{seeds.strip()}}}" * bool(seeds)
        + rf"\rlap{{\textsuperscript{{{escape(marks)}}}}}" * bool(marks)
    )
