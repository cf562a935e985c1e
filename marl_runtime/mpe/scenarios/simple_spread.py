"""Agents cover all landmarks without bumping into each other."""

import numpy as np

from marl_runtime.compiled.options import check_flag, check_number
from marl_runtime.mpe.options import check_count
from marl_runtime.mpe.randomness import scatter
from marl_runtime.mpe.scenario import FULL_SIGHT, Agent, Landmark, Scenario, Sight
from marl_runtime.mpe.sight import put_landmarks, put_other_agents
from marl_runtime.mpe.world import Observation, World, nearest_distance, put_vector, touching

DISTANCE_COST, BUMP_COST, STEP_COST, LANDMARK_EXTENT, ENDS_ON_SUCCESS = range(5)
COVERED_WITHIN = 0.1


def reset(world: World) -> None:
    scatter(world, 1.0, world.settings[LANDMARK_EXTENT])


def observe(world: World, agent: int, out: Observation) -> None:
    put_vector(out, world.vel[agent])
    put_vector(out, world.pos[agent])
    put_landmarks(out, world, agent)
    put_other_agents(out, world, agent)
    # The others' messages, though nobody speaks.
    capped = world.sight.agents > 0 and not world.sight.masked
    for _ in range(world.sight.agents if capped else world.num_agents - 1):
        put_vector(out, 0j)


def reward(world: World, rewards: np.ndarray) -> bool:
    uncovered, all_covered = 0.0, True
    for landmark in range(world.num_agents, world.num_entities):
        nearest = nearest_distance(world, landmark, 0, world.num_agents)
        uncovered += nearest
        all_covered &= nearest < COVERED_WITHIN
    for agent in range(world.num_agents):
        rewards[agent] = -world.settings[DISTANCE_COST] * uncovered - world.settings[STEP_COST]
        for other in range(agent):
            bump = world.settings[BUMP_COST] * touching(world, agent, other)
            rewards[agent] -= bump
            rewards[other] -= bump
    return all_covered and world.settings[ENDS_ON_SUCCESS] > 0


def make(
    N: int = 3, local_ratio: float = 0.5, terminate_on_success: bool = False, sight: Sight = FULL_SIGHT
) -> Scenario:
    local_ratio = check_number("local_ratio", local_ratio, 0.0, 1.0)
    settings = (
        1 - local_ratio,
        local_ratio,
        0.0,
        1.0,
        check_flag("terminate_on_success", terminate_on_success),
    )
    return _spread(check_count("N", N), N, settings, sight, original_rules=False)


def make_original(num_agents: int = 3, num_landmarks: int = 3) -> Scenario:
    counts = check_count("num_agents", num_agents), check_count("num_landmarks", num_landmarks, 0)
    # The step cost is each agent's collision with itself.
    return _spread(*counts, (1.0, 1.0, 1.0, 0.8, False), FULL_SIGHT, original_rules=True)


def _spread(
    agents: int, landmarks: int, settings: tuple[float, ...], sight: Sight, original_rules: bool
) -> Scenario:
    return Scenario(
        agents=[
            Agent(f"agent_{index}", size=0.15, collide=True, color=(0.35, 0.35, 0.85))
            for index in range(agents)
        ],
        landmarks=[Landmark()] * landmarks,
        reset=reset,
        observe=observe,
        reward=reward,
        settings=settings,
        sight=sight,
        original_rules=original_rules,
    )
