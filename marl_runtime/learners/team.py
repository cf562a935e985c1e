"""A team: every agent of an env, each with its policy or other way of acting."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from gymnasium import Space, spaces
from torch import Tensor

from marl_runtime.envs.contract import AgentID, EnvSpec
from marl_runtime.envs.trees import leaf_spaces
from marl_runtime.errors import UsageError
from marl_runtime.learners.base import Context, Group, Learner
from marl_runtime.learners.fixed import PolicyPlayer, RandomPlayer, ScriptedPlayer
from marl_runtime.learners.settings import AgentSettings, FrozenSettings, LearningSettings, ScriptedSettings
from marl_runtime.networks.policy import Policy
from marl_runtime.references.loading import load_reference


@dataclass(frozen=True)
class Manner:
    """How a run's team was evaluated, which is how it plays by default. It is saved with the weights."""

    greedy: bool = True
    cut: int | None = None
    """The length of an episode, where the env never ends one."""

    @property
    def actions(self) -> str:
        return "greedy" if self.greedy else "sampled"


@dataclass(frozen=True)
class Member:
    """Agents that act in the same way. Random and scripted ones have no policy."""

    name: str
    agents: tuple[AgentID, ...]
    observation_space: Space
    action_space: Space
    settings: AgentSettings
    policy: Policy | None = None
    slots: tuple[int, ...] | None = None
    """The agents' places among those that the policy was trained for, if they are not just those."""
    greedy: bool = True
    """Whether it takes its best action when it plays, rather than sample one."""

    @property
    def learns(self) -> bool:
        return isinstance(self.settings, LearningSettings)

    @property
    def can_sample(self) -> bool:
        """Action values and DDPG's continuous actions have no distribution."""
        if self.policy is None or self.policy.kind == "values":
            return False
        has_choices = not all(isinstance(leaf, spaces.Box) for leaf in leaf_spaces(self.action_space))
        return has_choices or self.policy.kind != "squashed"

    def only(self, agents: Iterable[AgentID]) -> "Member":
        """The same way of acting, for some of its agents."""
        places = [self.agents.index(agent) for agent in agents]
        slots = tuple(self.slots[place] if self.slots else place for place in places)
        return replace(self, agents=tuple(self.agents[place] for place in places), slots=slots)

    def as_group(self) -> Group[Any]:
        assert self.policy is not None
        return Group(self.name, self.agents, self.policy, self.settings, self.slots)

    def player(self, context: Context, greedy: bool = True) -> Learner:
        if self.policy is not None:
            return PolicyPlayer([self.as_group()], context, greedy)
        if isinstance(self.settings, ScriptedSettings):
            return ScriptedPlayer(self.agents, context, load_reference(self.settings.function))
        return RandomPlayer(self.agents, context)

    def require_spaces(self, agent: AgentID, spec: EnvSpec) -> None:
        """Refuse to play `agent` of an env in which it has other spaces."""
        pairs = (
            ("observation", self.observation_space, spec.observation_spaces[agent]),
            ("action", self.action_space, spec.action_spaces[agent]),
        )
        for kind, trained, found in pairs:
            if trained != found:
                raise UsageError(
                    f"Policy {self.name!r} was trained with the {kind} space {trained}, "
                    f"but agent {agent!r} of {spec.name} has {found}."
                )


@dataclass(frozen=True)
class Team:
    members: Sequence[Member]

    @property
    def agents(self) -> list[AgentID]:
        return [agent for member in self.members for agent in member.agents]

    def member_of(self, agent: AgentID) -> Member:
        return next(member for member in self.members if agent in member.agents)

    def only(self, agents: Iterable[AgentID]) -> "Team":
        wanted = set(agents)
        kept = [(member, [a for a in member.agents if a in wanted]) for member in self.members]
        return Team([member.only(own) for member, own in kept if own])

    def seated_in(self, spec: EnvSpec) -> "Team":
        """This team under the env's own agent ids, which a run folder records only as text."""
        ids = {str(agent): agent for agent in spec.agents}
        if missing := ids.keys() - set(map(str, self.agents)):
            trained = ", ".join(map(str, self.agents))
            raise UsageError(
                f"{spec.name} has agent {min(missing)!r}, but there are policies only for {trained}."
            )
        present = self.only(agent for agent in self.agents if str(agent) in ids)
        members = [replace(m, agents=tuple(ids[str(agent)] for agent in m.agents)) for m in present.members]
        for member in members:
            for agent in member.agents:
                member.require_spaces(agent, spec)
        return Team(members)

    @property
    def is_greedy(self) -> bool:
        return all(member.greedy or not member.can_sample for member in self.members)

    @property
    def can_sample(self) -> bool:
        return not self.acting(False).is_greedy

    def acting(self, greedy: bool | None) -> "Team":
        """Greedily or by sampling; None changes nothing. A greedy frozen opponent stays greedy."""
        if greedy is None:
            return self
        learns = any(member.learns for member in self.members)

        def stays_greedy(member: Member) -> bool:
            return learns and isinstance(member.settings, FrozenSettings) and member.settings.greedy

        return Team([replace(member, greedy=greedy or stays_greedy(member)) for member in self.members])

    def players(self, context: Context) -> list[Learner]:
        """Actors that never learn, for evaluation. They share the policies' weights."""
        return [member.player(context, member.greedy) for member in self.members]

    def weights(self) -> dict[str, dict[str, Tensor]]:
        """A copy on the CPU, by policy."""
        return {
            member.name: {key: x.to("cpu", copy=True) for key, x in member.policy.state_dict().items()}
            for member in self.members
            if member.policy is not None
        }
