"""Who plays each agent when a saved team meets other agents, or an env with more or fewer of them."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeAlias

from marl_runtime.config.layers import agent_rules, anchored, validated
from marl_runtime.config.resolving import matching_agents
from marl_runtime.envs.contract import AgentID, EnvSpec
from marl_runtime.envs.wording import name_agents
from marl_runtime.errors import UsageError, unknown_name
from marl_runtime.learners.group import Group
from marl_runtime.learners.registry import find_algorithm
from marl_runtime.learners.settings import AgentSettings
from marl_runtime.learners.team import Team
from marl_runtime.training.building import build_team
from marl_runtime.training.newcomers import kin_of, tells_apart

AgentTables: TypeAlias = Mapping[str, Mapping[str, Any]]
"""Settings by an agent's name or a glob, as under `agents` in a config."""


class Lineup:
    """An agent's table names a stand-in for it, or only the `source_agent` of the run that it plays as."""

    def __init__(
        self, tables: AgentTables, random: Collection[AgentID], spec: EnvSpec, load: Callable[[str], Team]
    ) -> None:
        written: dict[AgentID, dict[str, Any]] = {}
        for rule in agent_rules(anchored({"agents": tables}, Path.cwd())["agents"]):
            for agent in matching_agents(rule.pattern, spec.agents) if rule.values else ():
                starts_anew = "algo" in rule.values and "algo" in written.get(agent, {})
                written[agent] = ({} if starts_anew else written.get(agent, {})) | rule.values
        written |= {agent: {"algo": "random"} for agent in random}
        self._spec = spec
        self._roles = {a: str(x["source_agent"]) for a, x in written.items() if set(x) == {"source_agent"}}
        replaced = tuple(agent for agent in spec.agents if agent in written and agent not in self._roles)
        settings = {agent: _stand_in_settings(agent, written[agent], load) for agent in replaced}
        groups = build_team(settings, replace(spec, agents=replaced), load=load).groups
        self.stand_ins = Team([replace(x, greedy=getattr(x.settings, "greedy", True)) for x in groups])

    def seat(self, saved: Team) -> Team:
        """`saved` in every seat that it can take. It must take all that have no stand-in."""
        seats: dict[str, dict[AgentID, str]] = {}
        for agent in self._spec.agents:
            try:
                role = self._role(agent, saved)
                saved.group_of(role).require_spaces(agent, self._spec)
            except UsageError:
                if agent not in self.stand_ins.agents:
                    raise
            else:
                seats.setdefault(saved.group_of(role).name, {})[agent] = role
        seated = [(group, seats[group.name]) for group in saved.groups if group.name in seats]
        return Team([replace(group.only(roles.values()), agents=tuple(roles)) for group, roles in seated])

    def _role(self, agent: AgentID, saved: Team) -> str:
        """The saved agent that `agent` plays as."""
        role = self._roles.get(agent, str(agent))
        if role in saved.agents:
            return role
        if agent in self._roles:
            raise UsageError(f"In source_agent of {agent!r}: {unknown_name('agent', role, saved.agents)}")
        candidates = kin_of(agent, saved) or saved.groups
        if len(candidates) == 1 and not tells_apart(candidates[0]):
            return str(candidates[0].agents[0])
        raise self._no_policy(agent, candidates)

    def _no_policy(self, agent: AgentID, candidates: Collection[Group]) -> UsageError:
        trained = [each for group in candidates for each in group.agents]
        reason, cure = (
            ("their policy tells them apart by an id, and knows none for it", "agent_id = false")
            if len(candidates) == 1
            else ("they have separate policies", "one shared policy and agent_id = false")
        )
        return UsageError(
            f"{self._spec.name} has agent {agent!r}, but there are policies only for {name_agents(trained)}: "
            f"{reason}. Let it play as one of them with --set agents.{agent}.source_agent={trained[0]}, "
            f"give it a stand-in with --set agents.{agent}.algo=random, or train with {cure}."
        )


def _stand_in_settings(agent: AgentID, written: dict[str, Any], load: Callable[[str], Team]) -> AgentSettings:
    values = {"algo": "scripted" if "function" in written else "frozen"} | written
    algorithm = find_algorithm(values["algo"])
    if algorithm.learner.learns:
        raise UsageError(
            f"Agent {agent!r} cannot be {values['algo']} here, since nothing is trained. Use random, "
            "scripted, or frozen with the source of a trained run."
        )
    for key in (key for key in values if key not in algorithm.settings.model_fields):
        raise UsageError(
            f"{key!r} cannot be set for agent {agent!r} here. A stand-in takes algo=random, algo=scripted "
            "with a function, or algo=frozen with a source, and optionally source_agent and greedy."
        )
    settings = validated(algorithm.settings, values, f" for agent {agent!r}")
    if values["algo"] == "frozen" and "greedy" not in values:  # As its own run evaluated it.
        return settings.model_copy(update={"greedy": load(values["source"]).is_greedy})
    return settings
