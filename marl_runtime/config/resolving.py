"""From a config's rules to each agent's settings, and from those to who shares a policy with whom."""

from collections.abc import Callable, Sequence
from fnmatch import fnmatchcase
from functools import cache
from itertools import pairwise
from typing import Any

import numpy as np

from marl_runtime.config.layers import Rule, validated
from marl_runtime.config.presets import PRESETS, defaults_in, named_sides, preset_name, preset_values
from marl_runtime.envs.contract import AgentID, EnvSpec
from marl_runtime.envs.wording import name_agents
from marl_runtime.errors import UsageError, unknown_name
from marl_runtime.learners.registry import ALGORITHMS, DEFAULT_ALGORITHM
from marl_runtime.learners.settings import ActorCriticSettings, AgentSettings, LearningSettings

SideFinder = Callable[[list[AgentID]], list[list[AgentID]]]

_RESERVED_NAMES = ("mean", "team")
_MOST_NAMED = 30
_MOST_WEIGHTS = 50_000_000
# The settings in which the algorithms of one learner differ.
_NAMING_KEYS = ("rnn", "critic_input", "share", "twin", "policy_delay", "target_noise")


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


def resolve_agents(
    rules: Sequence[Rule], spec: EnvSpec, find_sides: SideFinder | None = None, wrapped: bool = False
) -> dict[AgentID, AgentSettings]:
    """`find_sides` gives the opposed sides among some agents. `wrapped` says that the env has a wrapper."""
    _check_names(spec)
    matches = [(rule, matching_agents(rule.pattern, spec.agents)) for rule in rules]
    written: dict[AgentID, dict[str, Any]] = {agent: {} for agent in spec.agents}
    for rule, agents in matches:
        for agent in agents:
            written[agent] = _overlaid(written[agent], rule.values, spec)
    written = {agent: {"algo": DEFAULT_ALGORITHM} | values for agent, values in written.items()}
    for rule, agents in matches:
        _check_keys_apply(rule, {written[agent]["algo"] for agent in agents})
    for agent, team in _default_teams(written, spec, find_sides).items():
        written[agent]["team"] = team
    settings = _with_presets(written, spec, wrapped)
    for agent, each in settings.items():
        _check_trainable(agent, each, spec)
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


def _overlaid(earlier: dict[str, Any], later: dict[str, Any], spec: EnvSpec) -> dict[str, Any]:
    """A new algorithm or preset also replaces what only spells the old one out, as a config.toml does."""
    changed = [
        key for key in ("algo", "preset") if key in earlier and later.get(key, earlier[key]) != earlier[key]
    ]
    old = ALGORITHMS[earlier.get("algo", DEFAULT_ALGORITHM)]
    if changed and (name := preset_name(earlier.get("preset", "auto"), spec)) in PRESETS:
        usual = {key: field.default for key, field in old.settings.model_fields.items()}
        usual |= preset_values(name, old, earlier.get("rnn", "none") != "none")
        keys = [
            key for key in (usual if "preset" in changed else _NAMING_KEYS) if key in usual and key != "team"
        ]
        spelt_out = [key for key in keys if key in earlier and np.array_equal(earlier[key], usual[key])]
        earlier = {key: value for key, value in earlier.items() if key not in spelt_out}
    return earlier | later


def _default_teams(
    written: dict[AgentID, dict[str, Any]], spec: EnvSpec, find_sides: SideFinder | None
) -> dict[AgentID, str]:
    """A mixer fits its agents' mean reward, so each of several opposed sides needs one of its own."""
    mixed = [agent for agent, own in written.items() if ALGORITHMS[own["algo"]].mixes and "team" not in own]
    if (named := named_sides(mixed)) or spec.stock_mpe:
        return named
    mixed = [agent for agent in mixed if not written[agent].get("common_reward", spec.common_reward)]
    sides = find_sides(mixed) if find_sides and len(mixed) > 1 and not spec.turn_based else []
    return {agent: f"side of {side[0]}" for side in sides for agent in side}


def _with_presets(
    written: dict[AgentID, dict[str, Any]], spec: EnvSpec, wrapped: bool
) -> dict[AgentID, AgentSettings]:
    """One recurrent agent gives its team the recurrent schedule: with two, they would learn apart."""
    bare = {agent: _settings_of(agent, values, {}) for agent, values in written.items()}
    teams = {agent: (ALGORITHMS[each.algo].learner, type(each), each.team) for agent, each in bare.items()}
    recurrent = {teams[agent] for agent, each in bare.items() if getattr(each, "recurrent", False)}
    defaults = cache(lambda name, algo, rnn: defaults_in(spec, name, ALGORITHMS[algo], rnn, wrapped))
    settings = {}
    for agent, values in written.items():
        name = preset_name(getattr(bare[agent], "preset", "auto"), spec)
        tuned = defaults(name, values["algo"], teams[agent] in recurrent)
        settings[agent] = _settings_of(agent, values | {"preset": name}, tuned)
    return settings


def _settings_of(agent: AgentID, written: dict[str, Any], tuned: dict[str, Any]) -> AgentSettings:
    algorithm = ALGORITHMS[written["algo"]]
    own = {key: value for key, value in written.items() if key in algorithm.settings.model_fields}
    return validated(algorithm.settings, tuned | algorithm.defaults | own, f" for agent {agent!r}")


def _check_trainable(agent: AgentID, settings: AgentSettings, spec: EnvSpec) -> None:
    if not isinstance(settings, LearningSettings):
        return
    gates = {"none": 0, "gru": 6, "lstm": 8}[settings.rnn] * settings.rnn_layers
    for key, core in (("hidden", gates), ("critic_hidden", gates), ("hypernet_hidden", 0)):
        widths = getattr(settings, key, ())
        if widths and widths != "auto":
            weights = sum(one * other for one, other in pairwise(widths)) + core * widths[-1] ** 2
            if weights > _MOST_WEIGHTS:
                raise UsageError(
                    f"{key} = {list(widths)} gives agent {agent!r} a network of {weights:,} weights; "
                    f"the limit is {_MOST_WEIGHTS:,}."
                )
    values_joint_actions = isinstance(settings, ActorCriticSettings) and settings.critic_input != "own"
    if spec.turn_based and (values_joint_actions or ALGORITHMS[settings.algo].mixes):
        raise UsageError(
            f"{settings.algo} needs simultaneous actions, but {spec.name} is turn-based. "
            f"Give agent {agent!r} mappo, ippo, happo, iql, iddpg or isac, with or without an r in front."
        )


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
