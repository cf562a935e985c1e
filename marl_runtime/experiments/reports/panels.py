"""Which curves a report shows."""

from marl_runtime.experiments.reports.figures import MOST_DRAWN, Panel
from marl_runtime.experiments.reports.groups import Task

_PREFIXES = {"training": "", "evaluation": "eval/"}
_FEWEST_SHOWN_ONE_BY_ONE = 5
_MOST_AGENTS_DRAWN = 12


def logged_kinds(task: Task) -> dict[str, str]:
    """The prefix of each kind of return that any run has logged; training at the least."""
    logged = {metric for group in task.groups for run in group.runs for metric in run.series}
    return {
        kind: prefix for kind, prefix in _PREFIXES.items() if not prefix or f"{prefix}return/mean" in logged
    }


def agent_panels(task: Task) -> list[Panel]:
    """None for a lone agent, whose return is the mean."""
    agents = task.agents[:_MOST_AGENTS_DRAWN] if len(task.agents) > 1 else []
    return [Panel(agent, task.groups, f"return/{agent}", "step") for agent in agents]


def group_panels(task: Task) -> list[Panel]:
    """Each group by itself in front of the others, where there are too many to tell apart."""
    groups = task.groups[:MOST_DRAWN] if len(task.groups) >= _FEWEST_SHOWN_ONE_BY_ONE else []
    return [Panel(group.label, [group], "return/mean", "step", behind=groups) for group in groups]
