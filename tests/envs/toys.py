"""Small envs whose right answers can be worked out on paper."""

import os
import random
import signal
import time

import numpy as np
from gymnasium import spaces
from pettingzoo import AECEnv, ParallelEnv

from marl_runtime.envs.trees import leaves

BACK_ENDS = (0, 2)
NUMBER = spaces.Box(-1e6, 1e6, (1,), np.float32)


class Clock(ParallelEnv):
    """Agents see the step number and earn 1 a step. `lives` gives each its (first, last) steps."""

    def __init__(self, lives=None, limit=5, observation_space=NUMBER, action_space=None):
        self.lives = lives or {"a": [(0, None)], "b": [(0, None)]}
        self.possible_agents, self.limit = list(self.lives), limit
        self.observed, self.acted = observation_space, action_space or spaces.Discrete(3)
        self.resets, self.actions = 0, None

    def observation_space(self, agent):
        return self.observed

    def action_space(self, agent):
        return self.acted

    def observe(self, agent):
        return np.array([self.t], np.float32)

    def pay(self, agent):
        return 1

    def inform(self, agent):
        return {}

    def reset(self, seed=None, options=None):
        self.t, self.seed, self.options = 0, seed, options
        self.resets += 1
        self.agents = self._joining()
        return self._each(self.observe, self.agents), self._each(self.inform, self.agents)

    def step(self, actions):
        assert set(actions) == set(self.agents)
        self.t, self.actions = self.t + 1, actions
        present = self.agents + [agent for agent in self._joining() if self.t < self.limit]
        dead = {agent: any(last == self.t for _, last in self.lives[agent]) for agent in present}
        cut = {agent: self.t == self.limit and not dead[agent] for agent in present}
        self.agents = [agent for agent in present if not dead[agent] and not cut[agent]]
        obs, rewards, infos = (self._each(make, present) for make in (self.observe, self.pay, self.inform))
        return obs, rewards, dead, cut, infos

    def _joining(self):
        return [agent for agent, lives in self.lives.items() if any(first == self.t for first, _ in lives)]

    @staticmethod
    def _each(function, agents):
        return {agent: function(agent) for agent in agents}


def clock(observe=None, pay=None, inform=None, state=None, **options):
    """A factory of clocks with some methods replaced."""
    methods = {"observe": observe, "pay": pay, "inform": inform, "state": state}
    kind = type("Variant", (Clock,), {name: method for name, method in methods.items() if method})
    return lambda: kind(**options)


class Noise(Clock):
    """Observations are drawn from the space; rewards depend on the actions and on both global streams."""

    def __init__(self, observation_spaces, action_spaces, lives, limit, global_draws=True):
        super().__init__(lives, limit)
        self.spaces, self.global_draws = (observation_spaces, action_spaces), global_draws

    def observation_space(self, agent):
        return self.spaces[0][agent]

    def action_space(self, agent):
        return self.spaces[1][agent]

    def observe(self, agent):
        space = self.observation_space(agent)
        space.seed(self.seed + self.t)
        return space.sample()

    def pay(self, agent):
        action = leaves(self.action_space(agent), self.actions[agent]) if agent in self.actions else []
        luck = np.random.normal() + random.random() if self.global_draws else 0
        return sum(float(np.sum(leaf)) for leaf in action) + luck

    def inform(self, agent):
        return {"seed": self.seed, "t": self.t}


def nested():
    """Unlike agents with ids that are not strings: one dies, one joins late, one comes back."""
    image = spaces.Box(0, 255, (4, 4, 3), np.uint8)
    deep = spaces.Dict(
        {"eye": image, "rest": spaces.Tuple((spaces.Discrete(3, start=-1), spaces.MultiBinary(2)))}
    )
    mixed = spaces.Tuple((spaces.Box(-1, 1, (2,)), spaces.Dict({"gear": spaces.Discrete(2, start=5)})))
    return Noise(
        {7: deep, ("red", 1): spaces.Box(-1, 1, (2, 3), np.float64), "c": spaces.Discrete(4, start=2)},
        {7: spaces.MultiDiscrete([2, 3]), ("red", 1): mixed, "c": spaces.Discrete(3, start=1)},
        {7: [(0, 4)], ("red", 1): [(2, None)], "c": [(0, 3), (5, None)]},
        limit=7,
    )


class Unpicklable(Exception):
    def __init__(self, first, second):
        super().__init__(f"{first} {second}")
        self.handle = lambda: None


class Trap(Clock):
    """Goes wrong in the given way when agent a plays action 2."""

    def __init__(self, fault):
        super().__init__(limit=100)
        self.fault, self.pid = fault, os.getpid()

    def step(self, actions):
        if actions["a"] == 2:
            self.spring()
        return super().step(actions)

    def spring(self):
        if self.fault == "raise":
            raise KeyError("the lava is missing")
        if self.fault == "unpicklable":
            raise Unpicklable("the lava", "is missing")
        if self.fault == "exit":
            raise SystemExit("the lava is missing")
        if self.fault == "die":
            os.kill(os.getpid(), signal.SIGKILL)
        time.sleep(600)


class Turns(AECEnv):
    """A and B take three turns each. Each of A's moves pays B 2. Both see (moves, own index) in one array."""

    def __init__(self):
        self.possible_agents = ["A", "B"]
        self.buffer = np.zeros(2, np.float32)

    def observation_space(self, agent):
        return spaces.Box(0, 9, (2,))

    def action_space(self, agent):
        return spaces.Discrete(2)

    def reset(self, seed=None, options=None):
        self.agents, self.agent_selection, self.moves = ["A", "B"], "A", 0
        self.rewards, self._cumulative_rewards = {"A": 0, "B": 0}, {"A": 0, "B": 0}
        self.terminations, self.truncations = {"A": False, "B": False}, {"A": False, "B": False}
        self.infos = {"A": {}, "B": {}}

    def observe(self, agent):
        self.buffer[:] = self.moves, self.possible_agents.index(agent)
        return self.buffer

    def step(self, action):
        mover = self.agent_selection
        if self.terminations[mover]:
            return self._was_dead_step(action)
        self.moves += 1
        self.rewards = {"A": 0, "B": 2 * (mover == "A")}
        self.terminations = dict.fromkeys(self.agents, self.moves == 6)
        self.agent_selection = "B" if mover == "A" else "A"
        return self._accumulate_rewards()
