"""How each group is drawn. A label looks the same in every task."""

from collections.abc import Sequence
from itertools import product
from typing import NamedTuple

from marl_runtime.experiments.reports.groups import Task
from marl_runtime.experiments.saved_runs import natural_order

_COLOURS = (
    *("#0072b2", "#e8710a", "#009e73", "#d62728", "#8e5bd0", "#8c564b"),
    *("#e36bb8", "#2b2f36", "#a3a300", "#1fb9d6", "#8a94a3", "#24307a"),
)
_PATTERNS = ((), (4, 1.6), (1, 1.4), (5, 1.4, 1, 1.4))


class Style(NamedTuple):
    colour: str
    dashes: tuple[float, ...]
    """Lengths on and off, in line widths. Empty for a solid line."""
    number: int
    """Ties a row of the page to its lines, so that users' text need never be an id."""


def styles_of(tasks: Sequence[Task]) -> dict[str, Style]:
    """With more labels than colours, a recurrent algorithm is its feed-forward twin, dashed."""
    labels = sorted({group.label for task in tasks for group in task.groups}, key=natural_order)
    known = set(labels)
    twins = {x for x in labels if x.startswith("r") and x[1:] in known and len(labels) > len(_COLOURS)}
    firsts = [label for label in labels if label not in twins]
    looks = list(product(_PATTERNS[::2] if twins else _PATTERNS, _COLOURS))
    chosen = {label: looks[index % len(looks)] for index, label in enumerate(firsts)}
    for label in twins:
        dashes, colour = chosen[label[1:]]
        chosen[label] = _PATTERNS[_PATTERNS.index(dashes) + 1], colour
    paired = [each for label in firsts for each in (label, *{f"r{label}"} & twins)]
    return {label: Style(chosen[label][1], chosen[label][0], number) for number, label in enumerate(paired)}
