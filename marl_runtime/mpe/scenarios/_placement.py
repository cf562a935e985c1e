"""What formation and line share: each agent is to stand on a target of its own."""

import math

import numpy as np

from marl_runtime.compiled.options import check_flag
from marl_runtime.mpe.options import check_count
from marl_runtime.mpe.scenario import Agent
from marl_runtime.mpe.sight import EMPTY
from marl_runtime.mpe.world import Observation, World, put_vector, squared_length

ENDS_ON_SUCCESS = 0
IN_PLACE_WITHIN = 0.05
LARGEST_COST = 2.0


def make_agents(count: int, size: float) -> list[Agent]:
    names = (f"agent_{index}" for index in range(check_count("N", count)))
    return [Agent(name, size=size, collide=True, color=(0.35, 0.35, 0.85)) for name in names]


def make_settings(terminate_on_success: bool) -> tuple[float]:
    return (check_flag("terminate_on_success", terminate_on_success),)


def observe(world: World, agent: int, out: Observation) -> None:
    put_vector(out, world.vel[agent])
    put_vector(out, world.pos[agent])
    for landmark in range(world.num_agents, world.num_entities):
        put_vector(out, world.pos[landmark] - world.pos[agent])


def set_target(world: World, target: int, point: complex) -> None:
    world.scratch[2 * target] = point.real
    world.scratch[2 * target + 1] = point.imag


def reward_placement(world: World, rewards: np.ndarray) -> bool:
    """Call it after `set_target` for every target."""
    count = world.num_agents
    _match(world.pos, world.scratch, world.slots, count)
    total, all_in_place = 0.0, True
    for target in range(count):
        miss = _miss(world.pos, world.scratch, world.slots[target], target)
        total += min(miss, LARGEST_COST)
        all_in_place &= miss < IN_PLACE_WITHIN
    for agent in range(count):
        rewards[agent] = -total / count
    return all_in_place and world.settings[ENDS_ON_SUCCESS] > 0


def _miss(pos: np.ndarray, scratch: np.ndarray, agent: int, target: int) -> float:
    return math.sqrt(squared_length(pos[agent] - complex(scratch[2 * target], scratch[2 * target + 1])))


def _match(pos: np.ndarray, scratch: np.ndarray, slots: np.ndarray, count: int) -> None:
    """The Hungarian method: leaves in `slots[target]` the agents with the least total distance.

    Agents are added one by one along a shortest augmenting path, which starts at the spare target `count`.
    """
    size = count + 1
    agent_price, target_price = scratch[2 * size : 3 * size], scratch[3 * size : 4 * size]
    slack = scratch[4 * size : 5 * size]
    owner, previous, visited = slots[:size], slots[size : 2 * size], slots[2 * size : 3 * size]
    for target in range(size):
        agent_price[target] = target_price[target] = 0.0
        owner[target] = EMPTY
    for newcomer in range(count):
        for target in range(size):
            slack[target], visited[target], previous[target] = math.inf, False, count
        at = count
        owner[at] = newcomer
        while owner[at] != EMPTY:
            visited[at] = True
            agent, nearest = owner[at], EMPTY
            for target in range(count):
                if not visited[target]:
                    cost = _miss(pos, scratch, agent, target) - agent_price[agent] - target_price[target]
                    if cost < slack[target]:
                        slack[target], previous[target] = cost, at
                    if nearest == EMPTY or slack[target] < slack[nearest]:
                        nearest = target
            rise = slack[nearest]
            for target in range(size):
                if visited[target]:
                    agent_price[owner[target]] += rise
                    target_price[target] -= rise
                else:
                    slack[target] -= rise
            at = nearest
        while at != count:
            owner[at] = owner[previous[at]]
            at = previous[at]


_match.inline = False  # type: ignore[attr-defined]
