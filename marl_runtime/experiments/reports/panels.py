"""Which curves a report shows."""

from marl_runtime.experiments.reports.figures import MOST_AGENTS_DRAWN, MOST_DRAWN, Panel
from marl_runtime.experiments.reports.groups import Task

_PREFIXES = {"training": "", "evaluation": "eval/"}


def logged_kinds(task: Task) -> dict[str, str]:
    """The prefix of each kind of return that any run has logged; training at the least."""
    logged = {metric for group in task.groups for run in group.runs for metric in run.series}
    return {
        kind: prefix for kind, prefix in _PREFIXES.items() if not prefix or f"{prefix}return/mean" in logged
    }


def agent_panels(task: Task) -> list[Panel]:
    return [Panel(agent, task.groups, f"return/{agent}", "step") for agent in task.agents[:MOST_AGENTS_DRAWN]]


def group_panels(task: Task) -> list[Panel]:
    """Each group by itself, in front of the others."""
    groups = task.groups[:MOST_DRAWN]
    return [Panel(group.label, [group], "return/mean", "step", behind=groups) for group in groups]
