"""How each group is drawn. A label looks the same in every task."""

import re
from collections.abc import Mapping, Sequence
from itertools import product
from typing import Any, NamedTuple

from marl_runtime.experiments.reports.groups import Task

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

    @property
    def line(self) -> dict[str, Any]:
        return {"color": self.colour, "linewidth": 1.2, "linestyle": (0, self.dashes) if self.dashes else "-"}


Styles = Mapping[str, Style]


def styles_of(tasks: Sequence[Task]) -> dict[str, Style]:
    """In the order of legends and tables: the user's labels as they were given, and then the rest.

    With more labels than colours, a recurrent algorithm is its feed-forward twin, dashed.
    """
    groups = (group for task in tasks for group in task.groups)
    ordered = sorted(groups, key=lambda group: (group.place, _by_value(group.label)))
    labels = list(dict.fromkeys(group.label for group in ordered))
    known = set(labels)
    twins = {x for x in labels if x.startswith("r") and x[1:] in known and len(labels) > len(_COLOURS)}
    twins -= {f"r{label}" for label in twins}
    firsts = [label for label in labels if label not in twins]
    looks = list(product(_PATTERNS[::2] if twins else _PATTERNS, _COLOURS))
    chosen = {label: looks[index % len(looks)] for index, label in enumerate(firsts)}
    for label in twins:
        dashes, colour = chosen[label[1:]]
        chosen[label] = _PATTERNS[_PATTERNS.index(dashes) + 1], colour
    paired = [each for label in firsts for each in (label, *{f"r{label}"} & twins)]
    return {label: Style(chosen[label][1], chosen[label][0], number) for number, label in enumerate(paired)}


def _by_value(label: str) -> list[Any]:
    """A sort key that puts lr=0.0003 before lr=0.001, and steps=500k before steps=2M."""
    parts = re.split(r"([0-9]+(?:\.[0-9]+)?(?:e[-+][0-9]+)?)([kMG]\b|)", label)
    numbers = (
        float(x) * 1000 ** " kMG".index(unit or " ") for x, unit in zip(parts[1::3], parts[2::3], strict=True)
    )
    return list(zip(parts[::3], [*numbers, -1.0], strict=True))
