"""An env with a level and infos. It is apart from its tests, so that a worker need not import torch."""

import numpy as np
from gymnasium import spaces
from pettingzoo import ParallelEnv
from pettingzoo.utils import BaseParallelWrapper


class Levels(ParallelEnv):
    """`early` ends on step 1 and `late` on one of steps 2 to 5. Each step pays the level."""

    possible_agents = ("early", "late")

    def __init__(self, level=0, tells_the_dead=False):
        self.level, self.tells_the_dead = level, tells_the_dead

    def observation_space(self, agent):
        return spaces.Box(-np.inf, np.inf, (2,))

    def action_space(self, agent):
        return spaces.Discrete(2)

    def harder(self, by=1):
        self.level += by

    def reset(self, seed=None, options=None):
        self.agents, self.first_level = list(self.possible_agents), self.level
        self.left = int(np.random.default_rng(seed).integers(2, 6))
        return self.observe(), {}

    def observe(self):
        return dict.fromkeys(self.agents, np.array([self.level, self.first_level], np.float32))

    def step(self, actions):
        self.left -= 1
        obs, ends = self.observe(), {agent: agent == "early" or not self.left for agent in self.agents}
        junk = {"text": "1", "list": [1], "array": np.ones(2), "nan": np.nan, "none": None, "huge": 10**400}
        infos = {
            "early": {"score": 1, "own": np.float32(4), "won": False},
            "late": {"score": 3 + self.left, "won": np.bool_(True), "deep": {"level": self.first_level}}
            | junk,
        }
        infos = {agent: infos[agent] for agent in self.agents}
        infos |= {"early": {"won": True}} if self.tells_the_dead and not self.left else {}
        rewards, self.agents = dict.fromkeys(ends, self.level), [a for a, ended in ends.items() if not ended]
        return obs, rewards, ends, dict.fromkeys(ends, False), infos


def wrapped_levels(**options):
    return BaseParallelWrapper(Levels(**options))
