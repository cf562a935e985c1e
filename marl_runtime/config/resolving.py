"""From a config's rules to each agent's settings, and from those to who shares a policy with whom."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import cache
from inspect import get_annotations
from itertools import pairwise
from pathlib import Path
from types import NoneType
from typing import Any, get_args

import numpy as np

from marl_runtime.config.inheriting import inherited_networks
from marl_runtime.config.layers import PART_KEYS, Rule, RunSettings, anchored, unknown_setting, validated
from marl_runtime.config.presets import PRESETS, defaults_in, named_sides, preset_name, preset_values
from marl_runtime.envs.contract import AgentID, EnvSpec
from marl_runtime.envs.wording import name_agents, name_stem
from marl_runtime.errors import UsageError, unknown_name
from marl_runtime.learners.registry import DEFAULT_ALGORITHM, Algorithm, built_in_settings, find_algorithm
from marl_runtime.learners.settings import AgentSettings, LearningSettings
from marl_runtime.networks.registry import is_built_in, with_parts
from marl_runtime.networks.team_models.base import team_model_class

SideFinder = Callable[[list[AgentID]], list[list[AgentID]]]

_RESERVED_NAMES = ("mean", "team")
_MOST_NAMED = 30
_MOST_WEIGHTS = 50_000_000
_FILE_KEYS = ("agents", "format", "grid", "origin")
# The settings in which the algorithms of one learner differ.
_NAMING_KEYS = ("rnn", "critic_input", "share", "twin", "policy_delay", "target_noise")


@dataclass(frozen=True, eq=False)
class _Declared:
    """What an agent's algorithm and its other parts say of their settings."""

    name: str
    algorithm: Algorithm
    settings: type[AgentSettings]
    defaults: dict[str, Any]
    """The algorithm's, and those that users' classes give. They win over a preset."""

    @classmethod
    def of(cls, *parts: tuple[str, Any]) -> "_Declared":
        named = dict(parts)
        algorithm = find_algorithm(named["algo"])
        defaults = algorithm.defaults | _users_defaults(algorithm.settings)
        settings = with_parts(algorithm.settings, defaults | named)
        for key in settings.model_fields.keys() & {*RunSettings.model_fields, *_FILE_KEYS}:
            raise UsageError(
                f"A class of yours declares the setting {key!r}, which is the run's own. Rename it."
            )
        return cls(named["algo"], algorithm, settings, _users_defaults(settings) | defaults)

    def settings_of(self, agent: AgentID, written: dict[str, Any], tuned: dict[str, Any]) -> AgentSettings:
        fields = self.settings.model_fields
        own = {key: value for key, value in written.items() if key in fields}
        for key in (key for key in own if NoneType in get_args(fields[key].annotation)):
            own[key] = None if isinstance(own[key], str) and own[key] == "None" else own[key]
        return validated(self.settings, tuned | self.defaults | own, f" for agent {agent!r}")


def _users_defaults(settings: type[AgentSettings]) -> dict[str, Any]:
    """A default of `model` and its kin may be the class itself."""
    users = [base for base in settings.__mro__ if not is_built_in(base)]
    declared = {key for base in users for key in get_annotations(base)}
    fields = {key: x for key, x in settings.model_fields.items() if key in declared and not x.is_required()}
    return anchored({key: x.get_default(call_default_factory=True) for key, x in fields.items()}, Path.cwd())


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
    rules: Sequence[Rule],
    spec: EnvSpec,
    find_sides: SideFinder | None = None,
    self_play: bool = False,
) -> dict[AgentID, AgentSettings]:
    """`find_sides` gives the opposed sides among some agents."""
    _check_names(spec)
    matches = [(rule, matching_agents(rule.pattern, spec.agents)) for rule in rules]
    written: dict[AgentID, dict[str, Any]] = {agent: {} for agent in spec.agents}
    for rule, agents in matches:
        for agent in agents:
            written[agent] = _overlaid(written[agent], rule.values, spec)
    written = {agent: {"algo": DEFAULT_ALGORITHM} | values for agent, values in written.items()}
    declared = cache(_Declared.of)
    kinds = {a: declared(*((k, own[k]) for k in PART_KEYS if k in own)) for a, own in written.items()}
    for rule, agents in matches:
        _check_keys_apply(rule, {kinds[agent] for agent in agents})
    bare = {agent: kinds[agent].settings_of(agent, values, {}) for agent, values in written.items()}
    for agent, team in _default_teams(written, bare, spec, find_sides).items():
        written[agent]["team"] = team
    settings = _with_presets(written, bare, kinds, spec, self_play)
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
    if changed and (name := preset_name(earlier.get("preset", "auto"), spec)) in PRESETS:
        old = find_algorithm(earlier.get("algo", DEFAULT_ALGORITHM))
        usual = {key: field.default for key, field in old.settings.model_fields.items()}
        usual |= preset_values(name, old, earlier.get("rnn", "none") != "none", spec)
        keys = {*usual} - {"team"} if "preset" in changed else set()
        if "algo" in changed:
            keys |= {"team", *_NAMING_KEYS, *old.defaults, *find_algorithm(later["algo"]).defaults} & {*usual}
        spelt_out = [key for key in keys if key in earlier and np.array_equal(earlier[key], usual[key])]
        earlier = {key: value for key, value in earlier.items() if key not in spelt_out}
    return earlier | later


def _default_teams(
    written: dict[AgentID, dict[str, Any]],
    bare: dict[AgentID, AgentSettings],
    spec: EnvSpec,
    find_sides: SideFinder | None,
) -> dict[AgentID, str]:
    """A mixer fits its agents' mean reward, and a team model serves them all, so each side needs its own."""
    is_joint = cache(lambda algo, model: find_algorithm(algo).learner.MIXES or team_model_class(model))
    joint = [agent for agent, own in bare.items() if is_joint(own.algo, getattr(own, "model", "mlp"))]
    joint = [agent for agent in joint if "team" not in written[agent]]
    if (named := named_sides(joint)) or spec.stock_mpe:
        return named
    joint = [agent for agent in joint if not written[agent].get("common_reward", spec.common_reward)]
    sides = find_sides(joint) if find_sides and len(joint) > 1 and not spec.turn_based else []
    return {agent: f"side of {side[0]}" for side in sides for agent in side}


def _with_presets(
    written: dict[AgentID, dict[str, Any]],
    bare: dict[AgentID, AgentSettings],
    kinds: dict[AgentID, _Declared],
    spec: EnvSpec,
    self_play: bool,
) -> dict[AgentID, AgentSettings]:
    """One recurrent agent gives its team the recurrent schedule: with two, they would learn apart."""
    teams = {agent: (kinds[agent].algorithm.reference, own.get("team")) for agent, own in written.items()}
    recurrent = {teams[agent] for agent, each in bare.items() if getattr(each, "recurrent", False)}
    defaults = cache(lambda name, kind, rnn: defaults_in(spec, name, kind.algorithm, rnn))
    inherited, settings = inherited_networks(), {}
    for agent, values in written.items():
        name = preset_name(getattr(bare[agent], "preset", "auto"), spec, self_play)
        tuned = defaults(name, kinds[agent], teams[agent] in recurrent) | inherited(agent, bare[agent])
        settings[agent] = kinds[agent].settings_of(agent, values | {"preset": name}, tuned)
    return settings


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
    try:
        find_algorithm(settings.algo).learner.check(settings, spec)
    except UsageError as error:
        raise UsageError(f"Agent {agent!r}: {error}") from None


def _check_names(spec: EnvSpec) -> None:
    names = [str(agent) for agent in spec.agents]
    if len(set(names)) < len(names) or set(names) & set(_RESERVED_NAMES):
        raise UsageError(
            f"Returns are logged as return/<agent>, so agents' names must differ from each other and from "
            f"'mean' and 'team'. {spec.name} has {name_agents(spec.agents, _MOST_NAMED)}."
        )


def _check_keys_apply(rule: Rule, kinds: set[_Declared]) -> None:
    known = {key: None for kind in kinds for key in kind.settings.model_fields}
    for key in (key for key in rule.values if key not in known):
        if key not in built_in_settings():
            raise unknown_setting(rule, key, known)
        whose = "any agent" if rule.pattern is None else repr(rule.pattern)
        raise UsageError(
            f"{key!r} is not a setting of {' or '.join(sorted({kind.name for kind in kinds}))}, so it cannot "
            f"apply to {whose}. It belongs to {', '.join(built_in_settings()[key])}."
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
    stems = set(map(name_stem, agents))
    return (stems.pop() if len(stems) == 1 else "") or "shared"
