"""Who plays against whom in a competitive game."""

from collections import Counter
from collections.abc import Iterable, Mapping
from typing import TypeAlias

import numpy as np

from marl_runtime.config.presets import named_sides
from marl_runtime.envs.contract import AgentID, VectorEnv
from marl_runtime.envs.wording import name_stem
from marl_runtime.errors import UsageError
from marl_runtime.learners.settings import AgentSettings, LearningSettings
from marl_runtime.learners.sides import MOSTLY_CANCELS, is_cooperative, opposed_sides, random_returns

Sides: TypeAlias = dict[str, tuple[AgentID, ...]]
"""The agents of each side, by its name."""
AgentsSettings: TypeAlias = Mapping[AgentID, AgentSettings]


def apparent_sides(agents: AgentsSettings, returns: np.ndarray) -> Sides:
    """Empty unless names or returns, (episodes, agents), show that the game is competitive."""
    adversaries, listed = named_sides(list(agents)), list(agents)
    if 0 < len(adversaries) < len(agents):
        return _teams(agents) or _grouped({agent: agent in adversaries for agent in agents})
    opposed = [[listed[index] for index in side] for side in opposed_sides(returns, MOSTLY_CANCELS)]
    return (_teams(agents) or _named(opposed)) if opposed else {}


def required_sides(agents: AgentsSettings, env: VectorEnv, purpose: str) -> Sides:
    """For a game that the user says is competitive. Random play need not show that."""
    returns = random_returns(env, list(agents))
    if len(agents) == 1 or is_cooperative(returns):
        reason = "has one agent" if len(agents) == 1 else "pays all its agents alike"
        raise UsageError(f"{purpose} needs opposed sides, but {env.spec.name} {reason}.")
    return (
        _teams(agents)
        or apparent_sides(agents, returns)
        or _grouped({agent: name_stem(agent) for agent in agents})
        or _named([agent] for agent in agents)
    )


def learning_sides(sides: Sides, agents: AgentsSettings) -> Sides:
    """The agents that learn, for each side that has some."""
    learning = {
        name: tuple(agent for agent in side if isinstance(agents[agent], LearningSettings))
        for name, side in sides.items()
    }
    return {name: side for name, side in learning.items() if side}


def _teams(agents: AgentsSettings) -> Sides:
    return _grouped({agent: settings.team for agent, settings in agents.items()})


def _grouped(labels: Mapping[AgentID, object]) -> Sides:
    """Empty if all have one label."""
    groups: dict[object, list[AgentID]] = {}
    for agent, label in labels.items():
        groups.setdefault(label, []).append(agent)
    return _named(groups.values()) if len(groups) > 1 else {}


def _named(groups: Iterable[list[AgentID]]) -> Sides:
    """A side is called by the stem of its agents' names if that is its own, or else by its first agent."""
    sides = [(tuple(side), set(map(name_stem, side))) for side in groups]
    users = Counter(stem for _, stems in sides for stem in stems)
    named = {}
    for side, (stem, *more) in sides:
        is_own = len(side) > 1 and stem and not more and users[stem] == 1
        named[stem if is_own else str(side[0])] = side
    return named
