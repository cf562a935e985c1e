"""What tag and world_comm share. The adversaries come first; `settings[FIRST_PREY]` is their number."""

import math
from functools import partial

from marl_runtime.mpe.randomness import scatter
from marl_runtime.mpe.scenario import Agent, Landmark
from marl_runtime.mpe.sight import is_sorted
from marl_runtime.mpe.world import Observation, World, put_vector, touching

FIRST_PREY = 0
OBSTACLE = Landmark(size=0.2, collide=True)
adversary = partial(Agent, size=0.075, collide=True, force=3.0, max_speed=1.0, color=(0.85, 0.35, 0.35))
prey = partial(Agent, collide=True, force=4.0, max_speed=1.3, color=(0.35, 0.85, 0.35))


def reset(world: World) -> None:
    scatter(world, 1.0, 0.9)


def put_prey_velocities(out: Observation, world: World, agent: int, count: int) -> None:
    """For the agents in the first `count` slots. Unless the slots are sorted, adversaries take no room."""
    first_prey = int(world.settings[FIRST_PREY])
    first_slot = 0 if is_sorted(world, world.sight.agents) else first_prey - (agent < first_prey)
    for slot in range(first_slot, count):
        seen = world.slots[slot]
        put_vector(out, 0j if seen < first_prey else world.vel[seen])


def count_catches(world: World, agent: int) -> int:
    catches = 0
    for other in range(int(world.settings[FIRST_PREY])):
        catches += touching(world, agent, other)
    return catches


def straying_cost(world: World, agent: int) -> float:
    return _edge_cost(abs(world.pos[agent].real)) + _edge_cost(abs(world.pos[agent].imag))


def _edge_cost(from_centre: float) -> float:
    if from_centre < 1.0:
        return max(0.0, (from_centre - 0.9) * 10)
    return min(math.exp(2 * from_centre - 2), 10.0)
