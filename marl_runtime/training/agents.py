"""From a config's rules to each agent's settings, and from those to who shares a policy with whom."""

from collections.abc import Sequence
from fnmatch import fnmatchcase
from typing import Any

from marl_runtime.envs.contract import AgentID, EnvSpec
from marl_runtime.envs.wording import name_agents
from marl_runtime.errors import UsageError, unknown_name
from marl_runtime.learners.settings import AgentSettings, LearningSettings
from marl_runtime.training.algorithms import ALGORITHMS, DEFAULT_ALGORITHM
from marl_runtime.training.config import Rule, validated
from marl_runtime.training.presets import fitted_to, preset

_RESERVED_NAMES = ("mean", "team")
_MOST_NAMED = 30


def matching_agents(pattern: str | None, agents: Sequence[AgentID]) -> list[AgentID]:
    """The agent of that very name, or else those that the glob matches; at least one."""
    if pattern is None:
        return list(agents)
    found = [agent for agent in agents if str(agent) == pattern]
    found = found or [agent for agent in agents if fnmatchcase(str(agent), pattern)]
    if not found and any(wildcard in pattern for wildcard in "*?["):
        raise UsageError(
            f"The glob {pattern!r} matches no agent. The agents are {name_agents(agents, _MOST_NAMED)}."
        )
    if not found:
        raise unknown_name("agent", pattern, agents)
    return found


def resolve_agents(rules: Sequence[Rule], spec: EnvSpec) -> dict[AgentID, AgentSettings]:
    _check_names(spec)
    matches = [(rule, matching_agents(rule.pattern, spec.agents)) for rule in rules]
    written: dict[AgentID, dict[str, Any]] = {agent: {"algo": DEFAULT_ALGORITHM} for agent in spec.agents}
    for rule, agents in matches:
        for agent in agents:
            written[agent] |= rule.values
    for rule, agents in matches:
        _check_keys_apply(rule, {written[agent]["algo"] for agent in agents})
    settings = {agent: _settings_of(agent, values, spec) for agent, values in written.items()}
    insisting = {agent for agent, each in settings.items() if getattr(each, "share", None) is True}
    for agent in insisting:
        settings[agent] = settings[agent].model_copy(update={"share": "auto"})
    for rule, agents in reversed(matches):
        if "share" in rule.values:
            _require_alike([agent for agent in agents if agent in insisting], settings, spec)
            insisting -= set(agents)
    return settings


def group_agents(settings: dict[AgentID, AgentSettings], spec: EnvSpec) -> dict[str, tuple[AgentID, ...]]:
    """The agents of each policy, by the policy's name."""
    groups: list[tuple[bool | str, list[AgentID]]] = []
    for agent in spec.agents:
        share = getattr(settings[agent], "share", "auto")
        for label, members in groups if share is not False else ():
            if label == share and (share != "auto" or not _difference(members[0], agent, settings, spec)):
                members.append(agent)
                break
        else:
            groups.append((share, [agent]))
    named: dict[str, tuple[AgentID, ...]] = {}
    for label, members in groups:
        _require_alike(members, settings, spec)
        name = label if isinstance(label, str) and label != "auto" else _common_name(members)
        while name in named:
            name += "_"
        named[name] = tuple(members)
    return named


def _settings_of(agent: AgentID, written: dict[str, Any], spec: EnvSpec) -> AgentSettings:
    algorithm, whose = ALGORITHMS[written["algo"]], f" for agent {agent!r}"
    own = algorithm.defaults | {
        key: value for key, value in written.items() if key in algorithm.settings.model_fields
    }
    recurrent = getattr(validated(algorithm.settings, own, whose), "recurrent", False)
    particles = spec.compiled or spec.name.startswith(("mpe/", "mpe_original/", "simple_"))
    settings = validated(
        algorithm.settings, fitted_to(spec, preset(algorithm, recurrent, particles), algorithm) | own, whose
    )
    if spec.turn_based and isinstance(settings, LearningSettings) and algorithm.learner != "PPO":
        raise UsageError(
            f"{settings.algo} needs simultaneous actions, but {spec.name} is turn-based. "
            f"Give agent {agent!r} mappo, ippo, rmappo or rippo."
        )
    return settings


def _check_names(spec: EnvSpec) -> None:
    names = [str(agent) for agent in spec.agents]
    if len(set(names)) < len(names) or set(names) & set(_RESERVED_NAMES):
        raise UsageError(
            f"Returns are logged as return/<agent>, so agents' names must differ from each other and from "
            f"'mean' and 'team'. {spec.name} has {name_agents(spec.agents, _MOST_NAMED)}."
        )


def _check_keys_apply(rule: Rule, algorithms: set[str]) -> None:
    for key in rule.values:
        if not any(key in ALGORITHMS[name].settings.model_fields for name in algorithms):
            whose = "any agent" if rule.pattern is None else repr(rule.pattern)
            having = [name for name, each in ALGORITHMS.items() if key in each.settings.model_fields]
            raise UsageError(
                f"{key!r} is not a setting of {' or '.join(sorted(algorithms))}, so it cannot apply to "
                f"{whose}. It belongs to {', '.join(having)}."
            )


def _difference(one: AgentID, other: AgentID, settings: dict[AgentID, AgentSettings], spec: EnvSpec) -> str:
    """Why two agents cannot share a policy; empty if they can."""
    for kind, spaces in (("observation", spec.observation_spaces), ("action", spec.action_spaces)):
        if spaces[one] != spaces[other]:
            return f"their {kind} spaces are {spaces[one]} and {spaces[other]}"
    for key, value in settings[one]:
        if getattr(settings[other], key, None) != value:
            return f"their {key} is {value!r} and {getattr(settings[other], key, None)!r}"
    return ""


def _require_alike(agents: Sequence[AgentID], settings: dict[AgentID, AgentSettings], spec: EnvSpec) -> None:
    for other in agents[1:]:
        if difference := _difference(agents[0], other, settings, spec):
            raise UsageError(f"Agents {agents[0]!r} and {other!r} cannot share a policy: {difference}.")


def _common_name(agents: Sequence[AgentID]) -> str:
    if len(agents) == 1:
        return str(agents[0])
    stems = {str(agent).rstrip("0123456789_- ") for agent in agents}
    return (stems.pop() if len(stems) == 1 else "") or "shared"
