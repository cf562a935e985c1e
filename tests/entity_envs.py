"""One game with sets of entities, behind each kind of env."""

import gymnasium
import numpy as np
from gymnasium import spaces
from pettingzoo import ParallelEnv
from pettingzoo.utils.conversions import parallel_to_aec

ITEM = spaces.Box(1, 9, (2,))


class Basket(ParallelEnv):
    """Each agent sees up to `most` items, and is paid for saying whether any has a first number above 8."""

    render_mode = None

    def __init__(self, agents=2, most=4, limit=None, stack=False, in_state=0, flipped=False):
        self.possible_agents = [f"agent_{index}" for index in range(agents)]
        self.most, self.stack, self.in_state = most, stack, in_state
        self.metadata = {"name": "basket", "max_entities": limit}
        parts = [("items", spaces.Sequence(ITEM, stack=stack)), ("time", spaces.Discrete(6))]
        self.sight = spaces.Dict(parts[::-1] if flipped else parts)
        if in_state:
            self.state_space = spaces.Sequence(ITEM)

    def observation_space(self, agent):
        return self.sight

    def action_space(self, agent):
        return spaces.Discrete(2)

    def state(self):
        return (np.full(2, 1 + self.time, np.float32),) * self.in_state

    def reset(self, seed=None, options=None):
        self.rng, self.agents, self.time = np.random.default_rng(seed), list(self.possible_agents), 0
        return self._look(), {agent: {} for agent in self.agents}

    def step(self, actions):
        rewards = {a: float(actions[a] == (self.items[a][:, 0] > 8).any()) for a in self.agents}
        self.time += 1
        obs, over = self._look(), dict.fromkeys(self.agents, self.time == 5)
        self.agents = [] if self.time == 5 else self.agents
        return obs, rewards, over, dict.fromkeys(over, False), {agent: {} for agent in over}

    def _look(self):
        self.items = {}
        for agent in self.agents:
            self.items[agent] = self.rng.uniform(1, 6, (self.rng.integers(self.most + 1), 2)).astype("f4")
            if len(self.items[agent]) and self.rng.random() < 0.6:
                self.items[agent][self.rng.integers(len(self.items[agent])), 0] = 9
        return {a: {"items": x if self.stack else tuple(x), "time": self.time} for a, x in self.items.items()}


def in_turns(**options):
    return parallel_to_aec(Basket(**options))


class InTuples(gymnasium.Env):
    def __init__(self, **options):
        self.game = Basket(**options)
        self.metadata = self.game.metadata
        self.observation_space = spaces.Tuple([self.game.sight] * 2)
        self.action_space = spaces.Tuple([spaces.Discrete(2)] * 2)

    def reset(self, seed=None, options=None):
        return tuple(self.game.reset(seed)[0].values()), {}

    def step(self, actions):
        results = self.game.step(dict(zip(self.game.agents, actions, strict=True)))
        return *(tuple(each.values()) for each in results[:4]), {}


class InLists(InTuples):
    discrete_action_input = True

    def __init__(self, **options):
        super().__init__(**options)
        self.observation_space, self.action_space = list(self.observation_space), list(self.action_space)


class LikeSMAC(InTuples):
    def get_obs(self):
        return [{"items": tuple(x), "time": self.game.time} for x in self.game.items.values()]

    def get_avail_actions(self):
        return np.ones((2, 2))
