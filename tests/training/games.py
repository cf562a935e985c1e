"""Small games for the tests of what a run reports."""

from collections import Counter

import numpy as np
from gymnasium import spaces
from pettingzoo import ParallelEnv

QUICK = {"num_envs": 4, "workers": 0, "threads": 1, "hidden": [16], "rollout_length": 8, "quiet": True}
TAKEN = Counter()
"""The steps of all games in this process."""


class Game(ParallelEnv):
    """Both agents see a cue, and are paid `pay` for naming it. A `length` of 0 never ends."""

    metadata = {"name": "game", "render_modes": ["rgb_array"]}  # noqa: RUF012
    possible_agents = ["a", "b"]  # noqa: RUF012

    def __init__(self, pay=1.0, length=1, render_mode=None):
        self.pay, self.length, self.render_mode = pay, length, render_mode
        self.observed = self.acts = spaces.Discrete(3)

    def observation_space(self, agent):
        return self.observed

    def action_space(self, agent):
        return self.acts

    def reset(self, seed=None, options=None):
        self.agents, self.time, self.rng = list(self.possible_agents), 0, np.random.default_rng(seed)
        return self.observe(), self.infos()

    def step(self, actions):
        TAKEN["steps"] += 1
        self.time += 1
        rewards, over = self.rewards(actions), self.is_over()
        self.agents = [] if over else self.agents
        return (
            self.observe(),
            rewards,
            dict.fromkeys(rewards, over),
            dict.fromkeys(rewards, False),
            self.infos(),
        )

    def render(self):
        return np.zeros((4, 4, 3), np.uint8)

    def observe(self):
        self.cue = int(self.rng.integers(3))
        return dict.fromkeys(self.possible_agents, self.cue)

    def infos(self):
        return {agent: {} for agent in self.possible_agents}

    def rewards(self, actions):
        return {agent: self.pay * (actions[agent] == self.cue) for agent in self.possible_agents}

    def is_over(self):
        return self.time == self.length


class RockPaperScissors(Game):
    def observe(self):
        return {"a": 0, "b": 0}

    def rewards(self, actions):
        won = [0.0, 1.0, -1.0][(actions["a"] - actions["b"]) % 3]
        return {"a": won, "b": -won}


class Restless(RockPaperScissors):
    """Pays for an action other than the last, which is not shown: the best single action earns nothing."""

    def rewards(self, actions):
        before, self.last = self.last if self.time > 1 else actions, dict(actions)
        return {agent: float(actions[agent] != before[agent]) for agent in actions}


class ShortOrLong(Game):
    """Pays 1 a step, for 2 steps or for 60."""

    def reset(self, seed=None, options=None):
        self.length = np.random.default_rng(seed).choice([2, 60])
        return super().reset(seed)

    def rewards(self, actions):
        return dict.fromkeys(actions, 1.0)
