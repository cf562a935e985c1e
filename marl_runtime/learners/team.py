"""A team: every agent of an env, each with its policy or other way of acting."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from torch import Tensor

from marl_runtime.envs.contract import AgentID, EnvSpec
from marl_runtime.errors import UsageError
from marl_runtime.learners.base import Context, Learner
from marl_runtime.learners.fixed import Player, PolicyPlayer
from marl_runtime.learners.group import Group
from marl_runtime.learners.registry import find_algorithm
from marl_runtime.learners.settings import FrozenSettings


@dataclass(frozen=True)
class Manner:
    """How a run's team was evaluated, which is how it plays by default. It is saved with the weights."""

    greedy: bool = True
    cut: int | None = None
    """The length of an episode, where the env never ends one."""
    sides: dict[str, list[str]] | None = None
    """The agents of each, in a competitive game."""

    @property
    def actions(self) -> str:
        return "greedy" if self.greedy else "sampled"


@dataclass(frozen=True)
class Team:
    groups: Sequence[Group]

    @property
    def agents(self) -> list[AgentID]:
        return [agent for group in self.groups for agent in group.agents]

    def group_of(self, agent: AgentID) -> Group:
        return next(group for group in self.groups if agent in group.agents)

    def only(self, agents: Iterable[AgentID]) -> "Team":
        wanted = set(agents)
        kept = [(group, [a for a in group.agents if a in wanted]) for group in self.groups]
        return Team([group.only(own) for group, own in kept if own])

    def replaced_by(self, other: "Team") -> "Team":
        """With the agents of `other` played as there."""
        taken = set(other.agents)
        return Team([*self.only(agent for agent in self.agents if agent not in taken).groups, *other.groups])

    def seated_in(self, spec: EnvSpec) -> "Team":
        """This team under the env's own agent ids, which a run folder records only as text."""
        ids = {str(agent): agent for agent in spec.agents}
        if missing := ids.keys() - set(map(str, self.agents)):
            trained = ", ".join(map(str, self.agents))
            raise UsageError(
                f"{spec.name} has agent {min(missing)!r}, but there are policies only for {trained}."
            )
        present = self.only(agent for agent in self.agents if str(agent) in ids)
        groups = [replace(m, agents=tuple(ids[str(agent)] for agent in m.agents)) for m in present.groups]
        for group in groups:
            for agent in group.agents:
                group.require_spaces(agent, spec)
        return Team(groups)

    @property
    def is_greedy(self) -> bool:
        return all(group.greedy or not group.can_sample for group in self.groups)

    @property
    def can_sample(self) -> bool:
        return not self.acting(False).is_greedy

    def acting(self, greedy: bool | None) -> "Team":
        """Greedily or by sampling; None changes nothing. A greedy frozen opponent stays greedy."""
        if greedy is None:
            return self
        learns = any(group.learns for group in self.groups)

        def stays_greedy(group: Group) -> bool:
            return learns and isinstance(group.settings, FrozenSettings) and group.settings.greedy

        return Team([replace(group, greedy=greedy or stays_greedy(group)) for group in self.groups])

    def linked(self) -> list[list[Group]]:
        """The groups, with those that have one team model together."""
        together: dict[int, list[Group]] = {}
        for group in self.groups:
            together.setdefault(id(group.team_model or group), []).append(group)
        return list(together.values())

    def players(self, context: Context) -> list[Learner]:
        """Actors that never learn, for evaluation. They share the policies' weights."""
        return [make_player(groups, context) for groups in self.linked()]

    def weights(self) -> dict[str, dict[str, Tensor]]:
        """A copy on the CPU, by policy."""
        return {group.name: group.weights() for group in self.groups if group.has_policy}


def make_player(groups: Sequence[Group], context: Context) -> Player:
    """Acts for one of `Team.linked`, and never learns."""
    kind = PolicyPlayer if groups[0].has_policy else find_algorithm(groups[0].settings.algo).learner
    assert issubclass(kind, Player)
    return kind(groups, context)
