"""Every reward that an env pays arrives once, whoever it is for."""

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

from marl_runtime.envs.wrappers import EpisodeStatistics, TransformReward
from marl_runtime.errors import EnvError
from tests.envs.playing import column, idle_steps
from tests.envs.toys import NUMBER, Clock, Turns


class PaysEveryone(Clock):
    """a is away on step 2, comes back on step 3 and ends on step 4. Odd steps pay their number."""

    def __init__(self):
        super().__init__({"a": [(0, 1), (3, 4)], "b": [(0, None)]}, limit=7)

    def step(self, actions):
        obs, _, *rest = super().step(actions)
        return obs, dict.fromkeys(self.possible_agents, self.t % 2 * self.t), *rest


def test_an_absent_agent_is_paid_through_the_wrappers(make):
    env = EpisodeStatistics(TransformReward(make(PaysEveryone), lambda rewards: rewards + 10))
    steps = idle_steps(env, 7)
    assert column(steps, lambda s: s.reached.alive["a"]) == [True, False, True, True, False, False, False]
    assert column(steps, lambda s: s.rewards["a"]) == [11, 0, 13, 10, 15, 0, 17]
    assert env.episodes[0].returns == {"a": 66, "b": 86}


class Pair(gymnasium.Env):
    observation_space, action_space = spaces.Tuple([NUMBER] * 2), spaces.Tuple([spaces.Discrete(2)] * 2)

    def reset(self, seed=None, options=None):
        self.t = 0
        return np.zeros((2, 1)), {}

    def step(self, actions):
        self.t += 1
        return np.zeros((2, 1)), [self.t, 1], [True, self.t == 3], False, {}


def test_a_tuple_env_pays_an_agent_that_has_ended(build):
    assert column(idle_steps(build(Pair), 3), lambda s: s.rewards["agent_0"]) == [1, 2, 3]


class Retires(Turns):
    """B ends on move 2 with 5, which stays in `rewards`. With a pension, each later move pays it 5 again."""

    def __init__(self, pension):
        super().__init__()
        self.pension = pension

    def step(self, action):
        mover = self.agent_selection
        if action is None:
            self.agents.remove(mover)
            self.agent_selection = "A"
            return
        self.moves += 1
        self._cumulative_rewards[mover] = 0
        if self.moves == 2 or (self.pension and self.moves > 2):
            self.rewards["B"] = 5
            self._accumulate_rewards()
        self.terminations = {"A": self.moves == 4, "B": self.moves >= 2}
        self.agent_selection = "B" if self.moves <= 2 else "A"


@pytest.mark.parametrize(("pension", "paid"), [(False, [0, 5, 0, 0]), (True, [0, 5, 5, 5])])
def test_a_turn_based_env_pays_an_agent_that_has_ended_but_not_a_stale_entry(build, pension, paid):
    steps = idle_steps(build(lambda: Retires(pension)), 4)
    assert column(steps, lambda s: s.rewards["B"]) == paid
    assert column(steps, lambda s: s.ended) == [False, False, False, True]


def declaring(base, value):
    return type("Declaring", (base,), {"metadata": {"common_reward": value}})


@pytest.mark.parametrize("base", [Clock, Turns, Pair])
def test_metadata_declares_a_common_reward(build, base):
    assert not build(base).spec.common_reward
    assert EpisodeStatistics(build(declaring(base, True))).spec.common_reward
    with pytest.raises(EnvError, match=r"True or False for metadata.*found str 'no'"):
        build(declaring(base, "no"))
