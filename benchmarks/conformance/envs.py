"""The suite's envs. Each isolates one way in which a learner can quietly fail."""

import numpy as np
from gymnasium.spaces import Box, Discrete
from pettingzoo import AECEnv, ParallelEnv


def numbers(*shape, bound=np.inf, dtype=np.float32):
    return Box(-bound, bound, shape, dtype)


class Game(ParallelEnv):
    """Subclasses give `observe` and `play`. Each step, every agent gets a new `cue` of 0, 1 or 2."""

    metadata = {"name": "conformance"}  # noqa: RUF012
    possible_agents = ("left", "right")
    sight, moves = numbers(3), Discrete(3)
    length, truncates = 1, False

    def observation_space(self, agent):
        return self.sight

    def action_space(self, agent):
        return self.moves

    def begin(self):
        pass

    def observe(self, agent):
        return np.eye(3)[self.cue[agent]]

    def play(self, actions):
        """The rewards. It may add to `self.out` the agents that terminate."""
        return {agent: float(action == self.cue[agent]) for agent, action in actions.items()}

    def together(self, reward):
        return dict.fromkeys(self.agents, float(reward))

    def reset(self, seed=None, options=None):
        self.rng, self.t, self.out = np.random.default_rng(seed), 0, set()
        self.agents = list(self.possible_agents)
        self.begin()
        return self._look(), {agent: {} for agent in self.agents}

    def step(self, actions):
        rewards = self.play(actions)
        self.t += 1
        over, observations = self.t == self.length, self._look()
        terminations = {a: a in self.out or (over and not self.truncates) for a in self.agents}
        truncations = {agent: over and not done for agent, done in terminations.items()}
        self.agents = [agent for agent, done in terminations.items() if not done and not over]
        return observations, rewards, terminations, truncations, {agent: {} for agent in observations}

    def _look(self):
        self.cue = {agent: int(3 * self.rng.random()) for agent in self.possible_agents}
        return {agent: np.asarray(self.observe(agent), self.sight.dtype) for agent in self.agents}


class Units(Game):
    """Name your cue, five times. Observations and rewards come in any units.

    A last column stands still for each env's first 100 episodes, and then jumps about.
    """

    length, sight = 5, numbers(4, dtype=np.float64)

    def __init__(self, scales=1.0, offsets=0.0, pay=1.0, base_pay=0.0, truncates=False):
        self.scales, self.offsets, self.truncates = np.array(scales), np.array(offsets), truncates
        self.pay, self.base_pay, self.episodes = pay, base_pay, 0

    def begin(self):
        self.episodes += 1

    def observe(self, agent):
        late = self.rng.random() * (self.episodes > 100)
        return np.append(super().observe(agent), late) * self.scales + self.offsets

    def play(self, actions):
        return {agent: self.base_pay + self.pay * right for agent, right in super().play(actions).items()}


class FeatureMap(Game):
    """The cue is a faint mark on a map with a large offset and far looser bounds."""

    length, sight = 5, numbers(8, 8, 2, bound=1e6)

    def observe(self, agent):
        cells = np.full((8, 8, 2), [500.0, -20.0])
        cells[1 + 2 * self.cue[agent], 3, 0] += 0.01
        return cells


class Corridor(Game):
    """Each step costs 10 until both have walked 6 cells to the right."""

    length, truncates, sight, moves = 60, True, numbers(2), Discrete(2)

    def begin(self):
        self.places = dict.fromkeys(self.agents, 0)

    def observe(self, agent):
        return [self.places[agent], sum(self.places.values()) - self.places[agent]]

    def play(self, actions):
        for agent, place in self.places.items():
            self.places[agent] = place if place == 6 else max(place + 2 * actions[agent] - 1, 0)
        self.out = set(self.agents) if min(self.places.values()) == 6 else set()
        return self.together(-10)


class Clock(Game):
    """Name your cue for 2 or lose 2, beside a clock that runs out with the time limit."""

    truncates, sight = True, numbers(4)

    def __init__(self, length=1):
        self.length = length

    def observe(self, agent):
        return [*super().observe(agent), self.t / self.length]

    def play(self, actions):
        return {agent: 4 * right - 2 for agent, right in super().play(actions).items()}


class Sowing(Game):
    """Eating the seed pays 1 now, and sowing it 3 on the next step, which a time limit usually cuts off.

    Half of all fields start sown. Without bootstrapping, sowing seems to be worth only 3 / 4.
    """

    truncates, sight, moves = True, numbers(1), Discrete(2)

    def __init__(self, length=None):
        self.fixed_length = length

    def begin(self):
        self.length = self.fixed_length or self.rng.geometric(0.75)
        self.sown = {agent: self.rng.random() < 0.5 for agent in self.agents}

    def observe(self, agent):
        return [self.sown[agent]]

    def play(self, actions):
        rewards = {agent: 3.0 * self.sown[agent] + (action == 0) for agent, action in actions.items()}
        self.sown = {agent: action == 1 for agent, action in actions.items()}
        return rewards


class Aim(Game):
    """Push to 3.5, 4.8 or -2.5, as the cue says, within bounds of -3 and 5. A miss costs its size."""

    moves, targets = Box(-3, 5, (1,), np.float32), (3.5, 4.8, -2.5)

    def play(self, actions):
        return {a: -abs(float(action[0]) - self.targets[self.cue[a]]) for a, action in actions.items()}


class Roles(Game):
    """Equal spaces and a common cue, but each agent has its own right answer to it."""

    def observe(self, agent):
        return super().observe("left")

    def play(self, actions):
        return {a: float(actions[a] == (self.cue["left"] + k) % 3) for k, a in enumerate(self.agents)}


class Split(Game):
    """Two numbered agents see the same, and are paid for choosing differently."""

    possible_agents, sight, moves = ("agent_0", "agent_1"), numbers(1), Discrete(2)

    def observe(self, agent):
        return [1]

    def play(self, actions):
        return self.together(actions["agent_0"] != actions["agent_1"])


class Legacy(Game):
    """One agent acts once and ends. Three steps later it is paid if it named its cue."""

    length = 4

    def play(self, actions):
        rewards = super().play(actions)
        if self.t == 0:
            self.owed, rewards["left"], self.out = rewards["left"], 0.0, {"left"}
        return rewards | ({"left": self.owed} if self.t == 3 else {})


class Sacrifice(Game):
    """The team earns 1 at the end, or 10 if one agent gave its life on the first step."""

    metadata = {"name": "sacrifice", "common_reward": True}  # noqa: RUF012
    length, sight, moves = 4, numbers(2), Discrete(2)

    def observe(self, agent):
        return [self.t, len(self.out)]

    def play(self, actions):
        if self.t == 0 and actions["left"] == 1:
            self.out = {"left"}
        return self.together((self.t == 3) * (10 if self.out else 1))


class Doors(Game):
    """One of two doors opens, and nothing shows which. A policy that always tries the same one gets stuck."""

    possible_agents, length, truncates, sight, moves = ("seeker",), 10, True, numbers(1), Discrete(2)

    def begin(self):
        self.door = self.rng.random() < 0.5

    def observe(self, agent):
        return [1]

    def play(self, actions):
        self.out = {"seeker"} if actions["seeker"] == self.door else set()
        return self.together(len(self.out))


class Recall(Game):
    """A sign shown on the first step must be repeated 60 steps later."""

    sight, moves = numbers(2), Discrete(2)

    def __init__(self, delay=60):
        self.length = delay + 1

    def begin(self):
        self.sign = self.rng.random() < 0.5

    def observe(self, agent):
        return [(2 * self.sign - 1) * (self.t == 0), self.t == self.length - 1]

    def play(self, actions):
        return {a: float(self.t == self.length - 1 and action == self.sign) for a, action in actions.items()}


class Relay(Game):
    """The first cue's answer is carried along, and paid 12 steps later."""

    length, sight = 13, numbers(5)

    def begin(self):
        self.right = dict.fromkeys(self.agents, 0.0)

    def observe(self, agent):
        return [*super().observe(agent) * (self.t == 0), self.t, self.right[agent]]

    def play(self, actions):
        if self.t == 0:
            self.right = super().play(actions)
        return {agent: right * (self.t == 12) for agent, right in self.right.items()}


class Contest(Game):
    """Who alone names its cue wins 1, the loser gets 0, and a draw pays half. `marked` pays for naming it."""

    def __init__(self, marked=False):
        self.marked = marked

    def play(self, actions):
        right = super().play(actions)
        lead = (right["left"] - right["right"]) / 2
        return right if self.marked else {"left": 0.5 + lead, "right": 0.5 - lead}


class Interference(Game):
    """What an outsider does moves one agent's reward 20 times as much as that agent's own action."""

    def __init__(self, loudness=20):
        self.loudness = loudness

    def play(self, actions):
        return {"left": super().play(actions)["left"] + self.loudness * (actions["right"] - 1), "right": 0.0}


class Endless(Game):
    """Name your cue, for ever."""

    truncates = True

    def __init__(self, length=-1):
        self.length = length


class Survive(Game):
    """Each step pays 1, until the agent misses its cue or has lasted 10 steps."""

    length, truncates = 10, True

    def play(self, actions):
        self.out = {agent for agent, right in super().play(actions).items() if not right}
        return self.together(1)


class Turns(AECEnv):
    """Two agents take two turns each. Naming the cue is paid on the other's next move, or at the end."""

    metadata = {"name": "turns"}  # noqa: RUF012
    possible_agents = ("left", "right")

    def observation_space(self, agent):
        return Game.sight

    def action_space(self, agent):
        return Game.moves

    def observe(self, agent):
        return np.eye(3, dtype=np.float32)[self.cue] * (agent == self.agent_selection)

    def reset(self, seed=None, options=None):
        self.rng, self.t, self.owed = np.random.default_rng(seed), 0, 0.0
        self.agents, self.agent_selection, self.cue = list(self.possible_agents), "left", self.rng.integers(3)
        self.rewards, self._cumulative_rewards = (dict.fromkeys(self.agents, 0.0) for _ in range(2))
        self.terminations, self.truncations = (dict.fromkeys(self.agents, False) for _ in range(2))
        self.infos = {agent: {} for agent in self.agents}

    def step(self, action):
        mover = self.agent_selection
        if self.terminations[mover]:
            return self._was_dead_step(action)
        self.t += 1
        self.agent_selection, earned = self.possible_agents[self.t % 2], float(action == self.cue)
        self.rewards = {mover: earned * (self.t == 4), self.agent_selection: self.owed}
        self.owed, self.cue, self._cumulative_rewards[mover] = earned, self.rng.integers(3), 0.0
        self.terminations = dict.fromkeys(self.agents, self.t == 4)
        self._accumulate_rewards()
