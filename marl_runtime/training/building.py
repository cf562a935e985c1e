"""Builds a team, and the learners that train it, from each agent's settings."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cache
from typing import Any

from marl_runtime.config.resolving import group_agents
from marl_runtime.envs.contract import AgentID, EnvSpec
from marl_runtime.errors import UsageError, unknown_name
from marl_runtime.learners.base import Context, Learner
from marl_runtime.learners.group import Group
from marl_runtime.learners.registry import find_algorithm
from marl_runtime.learners.settings import LEARNER_WIDE, AgentSettings, FrozenSettings, LearningSettings
from marl_runtime.learners.team import Team
from marl_runtime.networks.policy import Policy
from marl_runtime.networks.registry import load_part
from marl_runtime.networks.settings import Settings
from marl_runtime.networks.team_models.base import TeamModel, make_team_model, team_model_class
from marl_runtime.runs.saved_team import load_team
from marl_runtime.training.starting_weights import copy_weights

# The policies of one team model are trained as one network.
_ALIKE_IN_A_TEAM_MODEL = (
    "model",
    "lr",
    "lr_decay",
    "adam_eps",
    "weight_decay",
    "max_grad_norm",
    "std_lr_factor",
)


def build_team(
    settings: dict[AgentID, AgentSettings],
    spec: EnvSpec,
    resumed: Team | None = None,
    load: Callable[[str], Team] = load_team,
) -> Team:
    """A `resumed` run has its own copies of other runs' weights, so those runs need not exist any more."""
    if not resumed:
        _require_whole_teams(settings)
    saved_team = cache(load)
    groups: list[Group] = []
    for name, agents in group_agents(settings, spec).items():
        own = settings[agents[0]]
        group = Group(name, agents, spec.observation_spaces[agents[0]], spec.action_spaces[agents[0]], own)
        if isinstance(own, FrozenSettings) and resumed:
            groups += resumed.only(agents).groups
        elif isinstance(own, FrozenSettings):
            groups += _frozen(group, saved_team(own.source), own.source, spec)
        elif isinstance(own, LearningSettings):
            policy = _new_policy(group, own)
            if own.init_from and not resumed:
                _copy_weights(policy, group, saved_team(own.init_from), own.init_from, spec)
            groups.append(replace(group, network=policy))
        else:
            groups.append(group)
    for indices in _by_learner(groups):
        if groups[indices[0]].learns and team_model_class(groups[indices[0]].policy.settings.model):
            model = _new_team_model([groups[index] for index in indices], None if resumed else saved_team)
            for index in indices:
                groups[index] = replace(groups[index], team_model=model)
    return Team(groups)


def build_learners(team: Team, context: Context) -> list[tuple[Learner, list[Group]]]:
    for group in team.groups:
        for module in filter(None, (group.network, group.team_model)):
            module.to(context.device)
    duties = ([team.groups[index] for index in indices] for indices in _by_learner(team.groups))
    return [(_learner(groups, team, context), groups) for groups in duties]


def _by_learner(groups: Sequence[Group]) -> list[list[int]]:
    """The indices of groups that have a learner class and all learner-wide settings in common."""
    together: dict[object, list[int]] = {}
    for index, group in enumerate(groups):
        shared = find_algorithm(group.settings.algo).reference, repr(_learner_wide(group.settings))
        together.setdefault(shared if group.learns else id(group.team_model or group), []).append(index)
    return list(together.values())


@cache
def _marked_wide(kind: Any) -> frozenset[str]:
    """A subclass that declares a field again, to change its default, does not repeat the mark."""
    fields = (pair for base in kind.__mro__ for pair in getattr(base, "model_fields", {}).items())
    return frozenset(key for key, field in fields if LEARNER_WIDE in field.metadata)


def _learner_wide(settings: Any) -> dict[str, Any]:
    kind: Any = type(settings)
    marked = _marked_wide(kind)
    if mixer := getattr(settings, "mixer", ""):
        marked = marked.union(getattr(load_part("mixer", mixer), "Settings", Settings).model_fields)
    wide = {key: value for key, value in settings if key in marked}
    if model := team_model_class(getattr(settings, "model", "mlp")):
        own = getattr(model, "Settings", Settings).model_fields
        wide |= {
            key: value for key, value in settings if key in (*_ALIKE_IN_A_TEAM_MODEL, "neighbours", *own)
        }
        wide["last width of hidden"] = settings.hidden[-1]
    return wide


def _require_whole_teams(settings: dict[AgentID, AgentSettings]) -> None:
    """A mixer, a sequential update or a team model that is split between learners would be another one."""
    firsts: dict[tuple[str, ...], AgentID] = {}
    for agent, own in settings.items():
        algorithm, model = find_algorithm(own.algo), getattr(own, "model", "mlp")
        model = "" if algorithm.learner.WHOLE_TEAM or not team_model_class(model) else model
        if algorithm.learner.WHOLE_TEAM or model:
            first = firsts.setdefault((algorithm.reference, own.team, model), agent)
            theirs, mine = _learner_wide(settings[first]), _learner_wide(own)
            for key in (key for key in theirs | mine if theirs.get(key) != mine.get(key)):
                one, other = (
                    getattr(x, key, wide.get(key)) for x, wide in ((settings[first], theirs), (own, mine))
                )
                raise UsageError(
                    f"{f'model = {model!r}' if model else own.algo} trains agents {first!r} and {agent!r} "
                    f"as one team, so they need one {key}, but have {one!r} and {other!r}. Set it for both, "
                    "or give them different `team` names to train them apart."
                )


def _learner(groups: list[Group], team: Team, context: Context) -> Learner:
    settings = groups[0].settings
    mates = [x for x in team.groups if x.settings.common_reward and x.settings.team == settings.team]
    context = replace(context, teammates=tuple(agent for mate in mates for agent in mate.agents))
    if any(getattr(group.settings, "names_code", False) for group in groups):
        context = replace(context, threads=1)  # Its random draws and its state must not depend on timing.
    return find_algorithm(settings.algo).learner(groups, context)


def _new_team_model(groups: list[Group], saved_team: Callable[[str], Team] | None) -> TeamModel:
    settings = groups[0].settings
    model = make_team_model("model", sum(len(group.agents) for group in groups), groups[0].policy.settings)
    if saved_team and settings.init_from:
        source = saved_team(settings.init_from).group_of(settings.source_agent or str(groups[0].agents[0]))
        assert source.team_model is not None
        try:
            model.load_state_dict(source.team_model.state_dict())
        except RuntimeError as error:
            raise UsageError(f"The team model in {settings.init_from} does not fit: {error}") from None
    return model


def _new_policy(group: Group, settings: LearningSettings) -> Policy:
    kind = find_algorithm(settings.algo).learner.HEAD
    try:
        return Policy(group.observation_space, group.action_space, len(group.agents), settings, kind)
    except UsageError as error:
        raise UsageError(f"Agent {group.agents[0]!r}, with {settings.algo}: {error}") from error


def _sources(group: Group, saved: Team, run: str, spec: EnvSpec) -> Iterator[tuple[AgentID, Group]]:
    """For each agent, the saved policy that it takes, narrowed to the agent that it stands for."""
    for agent in group.agents:
        name = getattr(group.settings, "source_agent", "") or str(agent)
        if name not in saved.agents:
            raise UsageError(f"In {run}: {unknown_name('agent', name, saved.agents)} Set source_agent.")
        source = saved.group_of(name).only([name])
        if not source.has_policy:
            raise UsageError(f"In {run}, agent {name!r} is {source.settings.algo}, so it has no weights.")
        source.require_spaces(agent, spec)
        yield agent, source


def _frozen(group: Group, saved: Team, run: str, spec: EnvSpec) -> Iterator[Group]:
    by_policy: dict[str, list[tuple[AgentID, Group]]] = {}
    for agent, source in _sources(group, saved, run, spec):
        by_policy.setdefault(source.name, []).append((agent, source))
    for pairs in by_policy.values():
        agents = tuple(agent for agent, _ in pairs)
        slots = tuple(slot for _, source in pairs for slot in source.slots or ())
        name = group.name if len(by_policy) == 1 else str(agents[0])
        network, team_model = pairs[0][1].policy, pairs[0][1].team_model
        yield replace(group, name=name, agents=agents, network=network, slots=slots, team_model=team_model)


def _copy_weights(policy: Policy, group: Group, saved: Team, run: str, spec: EnvSpec) -> None:
    sources = [source for _, source in _sources(group, saved, run, spec)]
    if len({source.name for source in sources}) > 1:
        raise UsageError(
            f"The agents of policy {group.name!r} had separate policies in {run}. Set share = false to give "
            "each its own, or source_agent to choose one."
        )
    slots = [slot for source in sources for slot in source.slots or ()]
    copy_weights(policy, sources[0].policy, slots, group.name, run)
