"""The loop around a scenario's own functions. It is compiled once for each scenario."""

from typing import Any, NamedTuple

import numpy as np

from marl_runtime.compiled.intrinsics import borrowed, new_cursor
from marl_runtime.mpe.layout import TERMINATED, TRUNCATED, SightLimits, Worlds
from marl_runtime.mpe.randomness import episode_stream
from marl_runtime.mpe.world import Observation, World

# The linker binds these names to the scenario's functions.
reset: Any = None
observe: Any = None
reward: Any = None


class Rules(NamedTuple):
    """What all envs of a batch share."""

    size: np.ndarray
    settings: np.ndarray
    sight: SightLimits
    max_cycles: int
    summed_rewards: bool
    key: np.ndarray
    """Two words drawn from the seed."""
    edges: np.ndarray
    """(A,): the column of the state at which each agent's observation ends."""


class Workspace(NamedTuple):
    """One thread's working space."""

    slots: np.ndarray
    scratch: np.ndarray
    rewards: np.ndarray
    found_edges: np.ndarray
    """Written only where it differs from `Rules.edges`."""


def play(
    worlds: Worlds,
    rules: Rules,
    ends: np.ndarray,
    work: Workspace,
    start: int,
    stop: int,
    restart: bool,
    state: np.ndarray,
    rewards: np.ndarray,
) -> int:
    """Score and observe envs in range(start, stop), or with `restart` begin and observe those that ended.

    `state` is (E, all observations). `rewards` is (A, E), with A more rows for the own rewards when they are
    summed. Returns how many envs ended, or -1 if an observation had the wrong length.
    """
    num_agents = len(rules.edges)
    ended = 0
    for env in range(max(start, 0), stop):
        if restart and not ends[env]:
            continue
        worlds.steps[env] = 0 if restart else worlds.steps[env] + 1
        world = World(
            worlds.pos[env],
            worlds.vel[env],
            worlds.message[env],
            worlds.memory[env],
            rules.size,
            rules.settings,
            num_agents,
            len(rules.size),
            worlds.steps[env],
            worlds.stream[env],
            rules.sight,
            work.slots,
            work.scratch,
        )
        world, own_rewards, row = borrowed((world, work.rewards, state[env]))
        if restart:
            worlds.stream[env, 0] = episode_stream(rules.key, env, worlds.episode[env])
            worlds.episode[env] += 1
            _clear(world, work.rewards)
            reset(world)
        else:
            end = TRUNCATED if world.steps >= rules.max_cycles else 0
            if reward(world, own_rewards):
                end = TERMINATED
            ends[env] = end
            ended += end != 0
            _hand_out(work.rewards, rewards, env, rules.summed_rewards)
        out = Observation(row, new_cursor())
        fits = True
        for agent in range(num_agents):
            observe(world, agent, out)
            if out.cursor[0] != rules.edges[agent]:
                work.found_edges[agent] = out.cursor[0]
                fits = False
        if not fits:
            return -1
    return ended


def _clear(world: World, rewards: np.ndarray) -> None:
    for entity in range(world.num_entities):
        world.pos[entity] = world.vel[entity] = 0j
    for agent in range(world.num_agents):
        rewards[agent] = 0.0  # A reward function that raised may have left some.
        for place in range(world.message.shape[1]):
            world.message[agent, place] = 0.0
    for place in range(len(world.memory)):
        world.memory[place] = 0.0


def _hand_out(own: np.ndarray, rewards: np.ndarray, env: int, summed: bool) -> None:
    total = 0.0
    for agent in range(len(own)):
        total += own[agent]
        rewards[np.uint64(agent + summed * len(own)), env] = own[agent]
        own[agent] = 0.0
    if summed:
        for agent in range(len(own)):
            rewards[agent, env] = total
