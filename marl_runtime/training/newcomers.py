"""Which of a saved team's policies can play an agent that the run did not have."""

from marl_runtime.envs.contract import AgentID
from marl_runtime.envs.wording import name_stem
from marl_runtime.learners.group import Group
from marl_runtime.learners.team import Team


def kin_of(agent: AgentID, team: Team) -> list[Group]:
    """The groups that have an agent of the same name, apart from its number."""
    return [x for x in team.groups if any(name_stem(each) == name_stem(agent) for each in x.agents)]


def tells_apart(group: Group) -> bool:
    return group.has_policy and bool(group.policy.inputs.ids) and group.policy.source.agents > 1
