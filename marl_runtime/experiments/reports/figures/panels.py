"""Which curves a report shows."""

from collections.abc import Sequence
from typing import NamedTuple

from marl_runtime.experiments.reports import captions
from marl_runtime.experiments.reports.groups import RunGroup, Task
from marl_runtime.experiments.reports.runs import training_and_evaluation

MOST_DRAWN = 48
"""Groups of one task, the best first."""
KINDS = ("training", "evaluation")

_FEWEST_SHOWN_ONE_BY_ONE = 5
_MOST_AGENTS_DRAWN = 12


class Panel(NamedTuple):
    title: str
    groups: Sequence[RunGroup]
    metric: str
    axis: str
    quantity: str
    behind: Sequence[RunGroup] = ()
    """Drawn in grey, for comparison."""

    @property
    def drawn(self) -> list[RunGroup]:
        return [group for group in self.groups[:MOST_DRAWN] if group.curve(self.metric, self.axis)]


def logged_kinds(task: Task) -> list[str]:
    """Those of `KINDS` that any run has logged. Of returns, training is always among them."""
    logged = {metric for group in task.groups for run in group.runs for metric in run.series}
    kinds = [kind for kind in KINDS if _metric(task, kind) in logged]
    return kinds if task.groups[0].options.metric else list(dict.fromkeys(["training", *kinds]))


def task_panel(task: Task, kind: str, axis: str) -> Panel:
    metric = _metric(task, kind)
    return Panel(task.title, task.groups, metric, axis, captions.quantity(metric))


def agent_panels(task: Task) -> list[Panel]:
    """None for a lone agent, whose return is the mean, nor in a report on another metric."""
    first, whole = task.groups[0], task_panel(task, "training", "step")
    agents = task.agents[:_MOST_AGENTS_DRAWN] if len(task.agents) > 1 and not first.options.metric else []
    return [whole._replace(title=agent, metric=f"{first.training}/{agent}") for agent in agents]


def group_panels(task: Task) -> list[Panel]:
    """Each group by itself in front of the others, where there are too many to tell apart."""
    groups = task.groups[:MOST_DRAWN] if len(task.groups) >= _FEWEST_SHOWN_ONE_BY_ONE else []
    is_evaluation = task.groups[0].options.metric.startswith("eval/")
    whole = task_panel(task, "evaluation" if is_evaluation else "training", "step")
    return [whole._replace(title=x.label, groups=[x], behind=groups) for x in groups]


def _metric(task: Task, kind: str) -> str:
    first = task.groups[0]
    own = first.options.metric
    names = training_and_evaluation(own) if own else (f"{first.training}/mean", "eval/return/mean")
    return names[KINDS.index(kind)]
