"""Envs with the interface of SMAC."""

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

from marl_runtime import train
from marl_runtime.envs.wrappers import EpisodeStatistics
from marl_runtime.errors import EnvError
from tests.envs.playing import column, random_steps


class Skirmish:
    """PyMARL's form. Unit 0 falls on step 2, unit 1 is stunned on step 1, and step t pays t."""

    def __init__(self, won_at=None, wiped_out_at=None):
        self.won_at, self.wiped_out_at = won_at, wiped_out_at

    def get_env_info(self):
        return {"n_agents": 2, "obs_shape": 2, "state_shape": 1, "n_actions": 3, "episode_limit": 4}

    def is_alive(self, unit):
        return self.t < (self.wiped_out_at or 9) and (unit == 1 or self.t < 2)

    def get_obs(self):
        return [np.array([1.0, self.t]) * self.is_alive(unit) for unit in range(2)]

    def get_state(self):
        return np.array([10.0 * self.t])

    def get_avail_agent_actions(self, unit):
        return [0, 1, 1] if self.is_alive(unit) and (unit, self.t) != (1, 1) else [1, 0, 0]

    def reset(self):
        self.t = 0
        return self.get_obs(), self.get_state()

    def step(self, actions):
        assert all(self.get_avail_agent_actions(unit)[action] for unit, action in enumerate(actions))
        self.t += 1
        return float(self.t), self.t in (4, self.won_at), {"battle_won": self.t == self.won_at}

    def seed(self):
        raise NotImplementedError

    def close(self):
        raise NotImplementedError


class FiveValues(Skirmish):
    """EPyMARL's form."""

    def step(self, actions):
        reward, done, info = super().step(actions)
        return self.get_obs(), reward, info["battle_won"], done and not info["battle_won"], info


class Lite(FiveValues, gymnasium.Env):
    """SMAClite's form: a Gymnasium env with the getters, but without `get_env_info`."""

    observation_space = spaces.Tuple([spaces.Box(0, 9, (2,))] * 2)
    action_space = spaces.Tuple([spaces.Discrete(2), spaces.Discrete(3)])
    get_env_info = property()

    def reset(self, seed=None, options=None):
        return super().reset()[0], {}


FORMS = [Skirmish, FiveValues, lambda **options: gymnasium.Wrapper(Lite(**options))]


def episode(env, steps):
    env.reset(seed=0)
    return random_steps(env, steps)


@pytest.mark.parametrize("form", FORMS)
def test_masks_deaths_the_state_and_the_common_reward(build, form, caplog):
    env = EpisodeStatistics(build(form))
    steps = episode(env, 4)
    assert env.spec.common_reward and env.spec.masked_agents == {"agent_0", "agent_1"}
    assert column(steps, lambda s: s.reached.state) == [[10], [20], [30], [40]]
    assert column(steps, lambda s: s.terminations["agent_0"]) == [False, True, False, False]
    assert column(steps, lambda s: s.reached.alive["agent_1"]) == [True] * 4
    assert column(steps[:2], lambda s: s.current.action_mask["agent_1"]) == [[1, 0, 0], [0, 1, 1]]
    assert column(steps, lambda s: s.truncations["agent_1"]) == [False, False, False, True]
    assert not steps[-1].terminations["agent_1"].any()
    assert env.episodes[0].returns == {"agent_0": 10, "agent_1": 10}
    env.close()
    assert not caplog.records


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("won_at", [3, 4])
def test_a_win_is_a_true_end_also_on_the_last_step(build, form, won_at):
    last = episode(build(form, env_kwargs={"won_at": won_at}), won_at)[-1]
    assert last.ended.all() and last.terminations["agent_1"].all() and not last.truncations["agent_1"].any()
    assert last.infos["agent_1"][0]["battle_won"]


def test_the_episode_lasts_until_the_env_ends_it_even_with_nobody_left(build):
    steps = episode(build(Skirmish, env_kwargs={"wiped_out_at": 3}), 4)
    assert column(steps, lambda s: s.ended) == [False, False, False, True]
    assert steps[-1].terminations["agent_1"].all()


def test_a_matrix_game_truly_ends_at_its_limit_of_one(build):
    class Matrix(Skirmish):
        def get_env_info(self):
            return super().get_env_info() | {"episode_limit": 1}

        def step(self, actions):
            return 8.0, True, {}

    assert episode(build(Matrix), 1)[0].terminations["agent_0"].all()


class PaysEach(FiveValues):
    def step(self, actions):
        obs, reward, *rest = super().step(actions)
        return obs, [reward, -reward], *rest


def test_a_reward_for_each_agent_is_not_a_common_one(build):
    env = build(PaysEach)
    assert not env.spec.common_reward
    assert column(episode(env, 2), lambda s: s.rewards["agent_1"]) == [-1, -2]


def test_a_step_in_another_form_is_refused(build):
    with pytest.raises(EnvError, match=r"step\(\) to return \(reward, terminated, info\) or"):
        episode(build(type("Six", (Skirmish,), {"step": lambda *_: [0] * 6})), 1)


def test_qmix_trains_within_the_masks(tmp_path):
    options = {"num_envs": 2, "workers": 0, "threads": 1, "warmup_steps": 16, "hidden": [8], "quiet": True}
    run = train(Skirmish, algo="qmix", steps=64, eval_episodes=2, out=tmp_path / "run", **options)
    assert run.evaluation["eval/return/mean"] == 10
