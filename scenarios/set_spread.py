"""Spread, with the landmarks and the other agents as sets, so that one policy plays teams of any size.

marl train scenarios/set_spread.py:make --out runs/sets
marl eval runs/sets --set env.N=6

`as_tables` gives the compiled env the same observations, which trains much faster:
marl train mpe/simple_spread --set wrapper=scenarios/set_spread.py:as_tables
"""

import numpy as np
from gymnasium import spaces
from mpe2 import simple_spread_v4
from pettingzoo.utils import BaseParallelWrapper

from marl_runtime.envs.entities import EntityTable
from marl_runtime.envs.wrappers import TransformObservation

OWN, PLACE = spaces.Box(-np.inf, np.inf, (4,)), spaces.Box(-np.inf, np.inf, (2,))


def taken_apart(obs, count):
    """Spread's vector has a velocity and a position, and then the offset of each landmark and other agent."""
    places = obs[..., 4 : 4 * count + 2].reshape(*obs.shape[:-1], -1, 2)
    return {"own": obs[..., :4], "landmarks": places[..., :count, :], "others": places[..., count:, :]}


class SetSpread(BaseParallelWrapper):
    SIGHT = spaces.Dict(own=OWN, **dict.fromkeys(("landmarks", "others"), spaces.Sequence(PLACE, stack=True)))

    def __init__(self, env):
        super().__init__(env)
        self.count = len(env.possible_agents)
        self.metadata = env.metadata | {"max_entities": self.count}

    def observation_space(self, agent):
        return self.SIGHT

    def reset(self, seed=None, options=None):
        return self.with_sets(*self.env.reset(seed, options))

    def step(self, actions):
        return self.with_sets(*self.env.step(actions))

    def with_sets(self, observations, *rest):
        return {agent: taken_apart(obs, self.count) for agent, obs in observations.items()}, *rest


def make(**options):
    return SetSpread(simple_spread_v4.parallel_env(**options))


def as_tables(env):
    count = len(env.possible_agents)
    table = EntityTable(-np.inf, np.inf, (count, 3))  # Two coordinates, and then 1 where the row is in use.

    def tables(obs):
        parts = taken_apart(obs, count)
        for key in ("landmarks", "others"):
            places, parts[key] = parts[key], np.zeros((len(obs), count, 3), np.float32)
            parts[key][:, : places.shape[1], :2], parts[key][:, : places.shape[1], 2] = places, 1
        return parts

    return TransformObservation(env, tables, spaces.Dict(own=OWN, landmarks=table, others=table))
