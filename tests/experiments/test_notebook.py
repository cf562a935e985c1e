from typing import ClassVar

import numpy as np
import pytest
import torch
from gymnasium import spaces
from pettingzoo import ParallelEnv

from marl_runtime import load_critics, load_metrics, load_policy, train
from marl_runtime.errors import UsageError
from tests.training.runs import OFF_POLICY, ON_POLICY, lines_of, short_run
from tests.training.test_callbacks import hooked


class Prizes(ParallelEnv):
    """One step, which pays 10 or 30 according to the sign that both agents see."""

    possible_agents = (1, 2)
    observation_spaces = dict.fromkeys(possible_agents, spaces.Discrete(2))
    action_spaces: ClassVar = {1: spaces.Discrete(3), 2: spaces.Discrete(2)}
    state_space = spaces.Box(0, 1, (1,))

    def reset(self, seed=None, options=None):
        self.agents, self.sign = [1, 2], seed % 2
        return {1: self.sign, 2: self.sign}, {1: {"action_mask": np.array([1, 0, 1], np.int8)}, 2: {}}

    def step(self, actions):
        self.agents = []
        return tuple({1: x, 2: x} for x in (self.sign, 10 + 20 * self.sign, True, False, {}))

    def state(self):
        return np.array([self.sign], np.float32)


def start(sign):
    env = Prizes()
    return *env.reset(sign), env.state()


@pytest.mark.parametrize(
    "settings",
    [
        ON_POLICY | {"algo": "rmappo", "rollout_length": 4, "epochs": 2},
        OFF_POLICY | {"algo": "qmix", "updates_per_step": 0.25},
        {"agents": {"1": OFF_POLICY | {"algo": "maddpg", "updates_per_step": 0.25}, "2": {"algo": "random"}}},
    ],
)
def test_values_are_the_returns_in_the_envs_units(tmp_path, settings):
    rate = {"lr": 0.02} if "agents" not in settings else {"lr": 0.02, "critic_lr": 0.02}
    critics = load_critics(short_run(tmp_path, Prizes, steps=480, **settings | rate))
    before, learning = torch.get_rng_state(), [1] if "agents" in settings else [1, 2]
    for sign, prize in enumerate((10, 30)):
        assert critics.values(*start(sign)) == pytest.approx(dict.fromkeys(learning, prize), abs=2)
    (obs, infos, state) = start(1)
    episode = critics.values([obs, {2: 1}], [infos] * 2, [state] * 2)[1]
    assert episode[0] == pytest.approx(30, abs=2) and np.isnan(episode[1])
    assert torch.equal(before, torch.get_rng_state())
    with pytest.raises(UsageError, match="Pass state="):
        critics.values(obs, infos)


def test_probabilities_are_those_of_the_next_action(tmp_path):
    run = short_run(tmp_path, Prizes, steps=40, algo="rmappo", output_gain=3, **ON_POLICY)
    team, (obs, infos, _) = load_policy(run, greedy=False, seed=1), start(0)
    first = team.action_probabilities(obs, infos)[1]
    assert first[1] == 0 and (team.action_probabilities(obs, infos)[1] == first).all()
    draws = [team.reset() or team.act({1: obs[1]}, infos)[1] for _ in range(400)]
    assert np.bincount(draws, minlength=3) / 400 == pytest.approx(first, abs=0.08)
    assert (team.action_probabilities(obs, infos)[1] != first).any()
    assert isinstance(team.module(1), torch.nn.Module) and team.module(1) is not team.module(2)


def test_a_box_action_has_a_mean_and_a_standard_deviation(tmp_path):
    run = short_run(tmp_path, steps=40, env={"continuous_actions": True}, **ON_POLICY)
    team, obs = load_policy(run, greedy=True), {"speaker_0": np.array([1.0, 0, 0])}
    found = team.action_probabilities(obs)["speaker_0"]
    assert found["mean"] == pytest.approx(team.act(obs)["speaker_0"]) and found["std"].shape == (3,)


def test_the_table_has_one_row_for_each_step(tmp_path):
    last = hooked("on_end", lambda run: run.log("last", 7))
    settings = {"steps": 40, "num_envs": 4, "log_interval": 20, "eval_episodes": 2, "workers": 0}
    run = train(Prizes, out=tmp_path, quiet=True, callbacks=[last], **settings | ON_POLICY)
    table = load_metrics(run)
    assert list(table["step"]) == [20, 40] and list(table["last"].fillna(0)) == [0, 7]
    assert list(table["return/mean"]) == [line["return/mean"] for line in lines_of(run)[:2]]
