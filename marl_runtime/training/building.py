"""Builds a team, and the learners that train it, from each agent's settings."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cache
from typing import Any

from marl_runtime.config.resolving import group_agents
from marl_runtime.envs.contract import AgentID, EnvSpec
from marl_runtime.errors import UsageError, unknown_name
from marl_runtime.learners.base import Context, Learner
from marl_runtime.learners.group import Group
from marl_runtime.learners.off_policy.ddpg import DDPG
from marl_runtime.learners.off_policy.q_learning import IQL, QMIX, VDN
from marl_runtime.learners.off_policy.sac import SAC
from marl_runtime.learners.on_policy.happo import HAPPO
from marl_runtime.learners.on_policy.ppo import PPO
from marl_runtime.learners.registry import ALGORITHMS
from marl_runtime.learners.settings import LEARNER_WIDE, AgentSettings, FrozenSettings, LearningSettings
from marl_runtime.learners.team import Team, make_player
from marl_runtime.networks.policy import Policy
from marl_runtime.runs.saved_team import load_team
from marl_runtime.training.starting_weights import copy_weights

_LEARNERS: dict[str, Any] = {kind.__name__: kind for kind in (PPO, HAPPO, DDPG, SAC, IQL, VDN, QMIX)}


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
    return Team(groups)


def build_learners(team: Team, context: Context) -> list[tuple[Learner, list[Group]]]:
    """One learner for the groups that have a learner and all learner-wide settings in common."""
    together: dict[object, list[Group]] = {}
    for group in team.groups:
        if group.has_policy:
            group.policy.to(context.device)
        settings = group.settings
        key = (ALGORITHMS[settings.algo].learner, *_learner_wide(settings).values())
        together.setdefault(key if isinstance(settings, LearningSettings) else group.name, []).append(group)
    return [(_learner(groups, team, context), groups) for groups in together.values()]


def _learner_wide(settings: AgentSettings) -> dict[str, Any]:
    return {
        key: value for key, value in settings if LEARNER_WIDE in type(settings).model_fields[key].metadata
    }


def _require_whole_teams(settings: dict[AgentID, AgentSettings]) -> None:
    """A mixer or a sequential update that is split between learners would be another algorithm."""
    firsts: dict[tuple[str, str], AgentID] = {}
    for agent, own in settings.items():
        algorithm = ALGORITHMS[own.algo]
        if algorithm.mixes or algorithm.learner == "HAPPO":
            first = firsts.setdefault((algorithm.learner, own.team), agent)
            for key, value in _learner_wide(settings[first]).items():
                if getattr(own, key) != value:
                    raise UsageError(
                        f"{own.algo} trains agents {first!r} and {agent!r} as one team, so they need one "
                        f"{key}, but have {value!r} and {getattr(own, key)!r}. Set it for both, or give them "
                        "different `team` names to train them apart."
                    )


def _learner(groups: list[Group], team: Team, context: Context) -> Learner:
    settings = groups[0].settings
    if isinstance(settings, LearningSettings):
        mates = [m for m in team.groups if m.settings.common_reward and m.settings.team == settings.team]
        context = replace(context, teammates=tuple(agent for mate in mates for agent in mate.agents))
        return _LEARNERS[ALGORITHMS[settings.algo].learner](groups, context)
    return make_player(groups[0], context, getattr(settings, "greedy", True))


def _new_policy(group: Group, settings: LearningSettings) -> Policy:
    kind = _LEARNERS[ALGORITHMS[settings.algo].learner].HEAD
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
        yield replace(group, name=name, agents=agents, network=pairs[0][1].policy, slots=slots)


def _copy_weights(policy: Policy, group: Group, saved: Team, run: str, spec: EnvSpec) -> None:
    sources = [source for _, source in _sources(group, saved, run, spec)]
    if len({source.name for source in sources}) > 1:
        raise UsageError(
            f"The agents of policy {group.name!r} had separate policies in {run}. Set share = false to give "
            "each its own, or source_agent to choose one."
        )
    slots = [slot for source in sources for slot in source.slots or ()]
    copy_weights(policy, sources[0].policy, slots, group.name, run)
