"""A curriculum: the corridor grows whenever the team mostly gets through. Evaluation uses the full length.

marl train scenarios/curriculum.py:Corridor --set callbacks=scenarios/curriculum.py:Curriculum --steps 100k
"""

import numpy as np
from gymnasium import spaces
from pettingzoo import ParallelEnv

from marl_runtime import Callback


class Corridor(ParallelEnv):
    """At each door, both agents must repeat the sign on it. Only the last door pays."""

    possible_agents = ("left", "right")
    observation_spaces = action_spaces = dict.fromkeys(possible_agents, spaces.Discrete(3))

    def __init__(self, doors=8):
        self.doors = doors

    def reset(self, seed=None, options=None):
        self.agents, self.passed = list(self.possible_agents), 0
        self.signs = np.random.default_rng(seed).integers(3, size=self.doors + 1)
        return self.everyone(self.signs[0]), self.everyone({})

    def step(self, actions):
        opened = all(action == self.signs[self.passed] for action in actions.values())
        self.passed += opened
        success = self.passed == len(self.signs) - 1
        self.agents = self.agents if opened and not success else []
        results = self.signs[self.passed], float(success), not self.agents, False, {"success": success}
        return tuple(map(self.everyone, results))

    def everyone(self, value):
        return dict.fromkeys(self.possible_agents, value)


class Curriculum(Callback):
    def __init__(self, threshold=0.7, most_doors=8):
        self.threshold, self.most_doors, self.doors = threshold, most_doors, 1

    def on_start(self, run):
        run.env.set_attr("doors", self.doors)

    def on_log(self, run, metrics):
        if metrics.get("info/success", 0) >= self.threshold and self.doors < self.most_doors:
            self.doors += 1
            run.env.set_attr("doors", self.doors)
        run.log("curriculum/doors", self.doors)

    def state_dict(self):
        return {"doors": self.doors}

    def load_state_dict(self, state):
        self.doors = state["doors"]
