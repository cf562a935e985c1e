"""A turn-based game with action masks. Train with: marl train scenarios/nim.py:make

Two players take one, two or three stones from a heap in turn, and whoever takes the last one wins.
The winning move leaves a multiple of four, so with good play the first player wins every game here.
"""

import numpy as np
from gymnasium import spaces
from pettingzoo import AECEnv

MOST_TAKEN = 3


class Nim(AECEnv):
    metadata = {"name": "nim", "render_modes": []}  # noqa: RUF012

    def __init__(self, stones=11):
        self.possible_agents = ["first", "second"]
        self.starts = [size for size in range(1, stones + 1) if size % (MOST_TAKEN + 1)]
        self._observation_space = spaces.Dict(
            {"observation": spaces.Discrete(stones + 1), "action_mask": spaces.MultiBinary(MOST_TAKEN)}
        )
        self._action_space = spaces.Discrete(MOST_TAKEN, start=1)

    def observation_space(self, agent):
        return self._observation_space

    def action_space(self, agent):
        return self._action_space

    def reset(self, seed=None, options=None):
        self.heap = np.random.default_rng(seed).choice(self.starts)
        self.agents = list(self.possible_agents)
        self.agent_selection = "first"
        self.rewards = dict.fromkeys(self.agents, 0.0)
        self._cumulative_rewards = dict.fromkeys(self.agents, 0.0)
        self.terminations = dict.fromkeys(self.agents, False)
        self.truncations = dict.fromkeys(self.agents, False)
        self.infos = {agent: {} for agent in self.agents}

    def observe(self, agent):
        # Entry i of the mask stands for action `start + i`.
        legal = np.arange(1, MOST_TAKEN + 1) <= self.heap
        return {"observation": self.heap, "action_mask": legal.astype(np.int8)}

    def step(self, action):
        mover = self.agent_selection
        if self.terminations[mover]:
            self._was_dead_step(action)
            return
        other = "second" if mover == "first" else "first"
        self.heap -= action
        if self.heap == 0:
            # The loser is paid off its turn; the reward still reaches its last move.
            self.rewards = {mover: 1.0, other: -1.0}
            self.terminations = dict.fromkeys(self.agents, True)
        self._accumulate_rewards()
        self.agent_selection = other


def make(**options):
    return Nim(**options)
