"""Tiny PettingZoo envs whose best return is known."""

import numpy as np
from gymnasium.spaces import Box, Discrete
from pettingzoo import ParallelEnv


def numbers(size):
    return Box(-np.inf, np.inf, (size,), np.float32)


class Task(ParallelEnv):
    """Subclasses give `spaces`, `length`, `observe` and `reward`; `begin` and `dies` are optional."""

    metadata = {"name": "task"}  # noqa: RUF012
    length = 1
    ends_by_time_limit = False

    def __init__(self):
        self.possible_agents = list(self.spaces)

    def observation_space(self, agent):
        return self.spaces[agent][0]

    def action_space(self, agent):
        return self.spaces[agent][1]

    def begin(self):
        pass

    def dies(self, agent):
        return False

    def info(self, agent):
        return {}

    def reset(self, seed=None, options=None):
        self.rng, self.t, self.agents = np.random.default_rng(seed), 0, list(self.possible_agents)
        self.begin()
        return self._observations(), {agent: self.info(agent) for agent in self.agents}

    def step(self, actions):
        rewards = {agent: float(self.reward(agent, actions)) for agent in self.agents}
        self.t += 1
        over = self.t >= self.length
        terminations = {a: self.dies(a) or (over and not self.ends_by_time_limit) for a in self.agents}
        truncations = dict.fromkeys(self.agents, over and self.ends_by_time_limit)
        result = (
            self._observations(),
            rewards,
            terminations,
            truncations,
            {a: self.info(a) for a in self.agents},
        )
        self.agents = [a for a in self.agents if not (terminations[a] or truncations[a])]
        return result

    def _observations(self):
        return {agent: np.asarray(self.observe(agent), self.spaces[agent][0].dtype) for agent in self.agents}


class Cues(Task):
    """Unlike agents are each paid 1 for answering their own cue. The best returns are 1 and 2.

    The scout's cue is one number, and it dies after one step. The guard's action 1 is masked, and would
    pay most. With `continuous`, the guard must push to 0 or 4 in a range from -3 to 5.
    """

    length = 2

    def __init__(self, continuous=False):
        guard = Box(-3, 5, (1,), np.float32) if continuous else Discrete(3)
        self.spaces = {"scout": (numbers(1), Discrete(2)), "guard": (numbers(2), guard)}
        self.continuous = continuous
        super().__init__()

    def begin(self):
        self.cues = self.rng.integers(2, size=(2, 3))

    def observe(self, agent):
        return [1 + self.cues[0, 0]] if agent == "scout" else [self.cues[1, self.t], self.t]

    def info(self, agent):
        return {"action_mask": np.int8([1, 0, 1])} if agent == "guard" and not self.continuous else {}

    def reward(self, agent, actions):
        if agent == "scout":
            return actions[agent] == self.cues[0, 0]
        cue = self.cues[1, self.t]
        if self.continuous:
            return 1 - ((actions[agent][0] - 4 * cue) / 4) ** 2
        assert actions[agent] != 1, "a masked action was taken"
        return actions[agent] == 2 * cue

    def dies(self, agent):
        return agent == "scout"


class Recall(Task):
    """A cue shown at the start must be repeated two steps later. With memory that pays 1, without it 0.5."""

    length = 3
    spaces = {"agent": (numbers(2), Discrete(2))}  # noqa: RUF012

    def begin(self):
        self.cue = self.rng.integers(2)

    def observe(self, agent):
        return [(2 * self.cue - 1) * (self.t == 0), self.t - 1]

    def reward(self, agent, actions):
        return self.t == 2 and actions[agent] == self.cue


class TwoStepGame(Task):
    """From the QMIX paper. The first agent picks a sure 7, or a game that pays 8 only if both then pick 1."""

    length = 2
    spaces = dict.fromkeys(("first", "second"), (numbers(3), Discrete(2)))

    def begin(self):
        self.stage = 0

    def observe(self, agent):
        return np.eye(3)[self.stage]

    def reward(self, agent, actions):
        if self.t == 0:
            self.stage = 1 + actions["first"]
            return 0
        return 7 if self.stage == 1 else [[0, 1], [1, 8]][actions["first"]][actions["second"]]


class OneStep(Task):
    """Pays 1 for moving from a state worth 100 to one worth 5. The observation is the worth."""

    spaces = {"agent": (numbers(1), Discrete(2))}  # noqa: RUF012

    def __init__(self, terminated=False, truncated=True):
        super().__init__()
        self.terminated, self.ends_by_time_limit = terminated, truncated

    def observe(self, agent):
        return [5 if self.t else 100]

    def reward(self, agent, actions):
        return 1

    def dies(self, agent):
        return self.terminated


class Ragged(Task):
    """Episodes of 2 to 7 steps, with an agent that dies at a random one. An action is its own reward."""

    ends_by_time_limit = True
    spaces = {  # noqa: RUF012
        "mortal": (numbers(3), Discrete(3)),
        "twin_0": (numbers(2), Box(-1, 1, (2,), np.float32)),
        "twin_1": (numbers(2), Box(-1, 1, (2,), np.float32)),
    }

    def begin(self):
        self.length, self.death = self.rng.integers(2, 8, size=2)

    def observe(self, agent):
        return self.rng.normal(size=self.spaces[agent][0].shape)

    def reward(self, agent, actions):
        return np.ravel(actions[agent])[0]

    def dies(self, agent):
        return agent == "mortal" and self.t >= self.death
