"""Unlike agents that can die. Train with: marl train scenarios/minefield.py:make

A drone and two rovers cross a field, one row a step. In each row one lane holds a mine. The drone
sees the mine ahead of the rovers, and can only signal. The rovers are blind, but hear the signal.
The drone has a risk of its own: it must lean against the wind, or it is blown away.
"""

import numpy as np
from gymnasium import spaces
from pettingzoo import ParallelEnv

LANES = 3


class Minefield(ParallelEnv):
    metadata = {"name": "minefield", "render_modes": ["rgb_array"]}  # noqa: RUF012

    def __init__(self, rovers=2, rows=10, render_mode=None):
        self.rows, self.render_mode = rows, render_mode
        self.rovers = [f"rover_{index}" for index in range(rovers)]
        self.possible_agents = ["drone", *self.rovers]
        # Each agent has its own spaces. Nothing needs padding.
        sight = spaces.Dict({"mine": spaces.Discrete(LANES), "wind": spaces.Box(-1, 1, (1,))})
        self._observation_spaces = {"drone": sight} | dict.fromkeys(self.rovers, spaces.Box(0, 1, (LANES,)))
        signal_and_lean = spaces.MultiDiscrete([LANES, 2])
        self._action_spaces = {"drone": signal_and_lean} | dict.fromkeys(self.rovers, spaces.Discrete(LANES))

    def observation_space(self, agent):
        return self._observation_spaces[agent]

    def action_space(self, agent):
        return self._action_spaces[agent]

    def reset(self, seed=None, options=None):
        self.rng = np.random.default_rng(seed)
        self.agents = list(self.possible_agents)
        self.row, self.signal, self.wind = 0, None, self.rng.uniform(-1, 1)
        self.lanes = dict.fromkeys(self.rovers, 1)
        # The first row is clear, since no signal has been sent yet.
        self.mines = [None, *self.rng.integers(LANES, size=self.rows + 1)]
        return self._observe(self.agents), {agent: {} for agent in self.agents}

    def step(self, actions):
        playing = self.agents
        dead = {agent: actions[agent] == self.mines[self.row] for agent in playing if agent != "drone"}
        self.lanes = {rover: actions[rover] for rover, hit in dead.items() if not hit}
        rewards = {rover: float(not hit) for rover, hit in dead.items()}
        self.signal = None
        if "drone" in playing:
            self.signal, lean = actions["drone"]
            blown_away = abs(self.wind) > 0.7 and lean != (self.wind > 0)
            dead["drone"] = bool(blown_away) or not self.lanes
            rewards["drone"] = len(self.lanes) / len(self.rovers)
        self.row += 1
        self.wind = self.rng.uniform(-1, 1)

        # A death is a termination, and the time limit a truncation. Either takes the agent off the list.
        terminations = {agent: bool(dead[agent]) for agent in playing}
        truncations = {agent: self.row == self.rows and not dead[agent] for agent in playing}
        self.agents = [agent for agent in playing if not (terminations[agent] or truncations[agent])]
        return self._observe(playing), rewards, terminations, truncations, {agent: {} for agent in playing}

    def _observe(self, agents):
        sight = {"mine": self.mines[self.row + 1], "wind": np.array([self.wind], np.float32)}
        heard = np.array([lane == self.signal for lane in range(LANES)], np.float32)
        return {agent: sight if agent == "drone" else heard for agent in agents}

    def render(self):
        field = np.full((self.rows + 1, LANES, 3), 230, np.uint8)
        for row in range(1, self.rows):
            field[row + 1, self.mines[row]] = (200, 60, 60)
        field[self.row, list(self.lanes.values())] = (40, 90, 200)
        return field[::-1].repeat(24, axis=0).repeat(24, axis=1)


def make(**options):
    return Minefield(**options)
