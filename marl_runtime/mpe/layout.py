"""A scenario as the numbers that compiled code works on."""

from typing import NamedTuple

import numpy as np
from gymnasium import Space, spaces

from marl_runtime.mpe.scenario import Agent, Scenario

MOVES = 5
"""None, then two along x and two along y."""

_BODY = np.dtype(
    [
        *((name, np.float64) for name in ("size", "mass", "max_speed", "force")),
        *((name, np.int64) for name in ("first_action", "action_width")),
        *((name, np.bool_) for name in ("movable", "collide", "speaks")),
    ],
    align=True,
)


class SightLimits(NamedTuple):
    """A `Sight` in numbers. A cap of 0 is no cap."""

    agents: int
    landmarks: int
    radius: float
    masked: bool


def sight_limits(scenario: Scenario) -> SightLimits:
    sight = scenario.sight
    caps = int(sight.num_agent_neighbors or 0), int(sight.num_landmark_neighbors or 0)
    return SightLimits(*caps, float(sight.radius or np.inf), sight.knn_mode == "masked")


def action_space(scenario: Scenario, agent: Agent) -> Space:
    parts = [MOVES] * bool(agent.movable) + [scenario.words] * bool(agent.speaks)
    if scenario.continuous_actions:
        return spaces.Box(0.0, 1.0, (sum(parts),), np.float32)
    if scenario.original_rules and len(parts) > 1:
        return spaces.MultiDiscrete(parts)
    return spaces.Discrete(int(np.prod(parts)))


def body_table(scenario: Scenario, action_widths: list[int], num_envs: int) -> np.ndarray:
    """One record an entity. An agent's actions are an (E, width) block of a flat buffer."""
    bodies = np.zeros(len(scenario.entities), _BODY)
    for name in ("size", "mass", "movable", "collide"):
        bodies[name] = [getattr(entity, name) for entity in scenario.entities]
    bodies["max_speed"] = [entity.max_speed or np.inf for entity in scenario.entities]
    agents = bodies[: len(scenario.agents)]
    for name in ("force", "speaks"):
        agents[name] = [getattr(agent, name) for agent in scenario.agents]
    agents["action_width"] = action_widths
    agents["first_action"] = (np.cumsum(action_widths) - action_widths) * num_envs
    return bodies
