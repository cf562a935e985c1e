"""Nothing that is learned depends on the units of observations or rewards."""

from functools import partial

import numpy as np
import pytest
import torch
from gymnasium.spaces import Box
from hypothesis import given
from hypothesis import strategies as st

from benchmarks.conformance.envs import Corridor, Units
from marl_runtime.learners.reward_scale import RewardScaler
from marl_runtime.networks.inputs import Inputs, Source
from marl_runtime.networks.running_mean_std import RunningMeanStd
from marl_runtime.networks.settings import NetworkSettings
from tests.harness import Harness
from tests.tasks import Ragged

SCALES, OFFSETS = st.integers(-8, 8).map(lambda power: 10.0**power), st.floats(-1e6, 1e6)


@given(SCALES, OFFSETS, st.integers(0, 99))
def test_standardised_numbers_are_the_same_in_any_units(scale, offset, seed):
    x = torch.from_numpy(np.random.default_rng(seed).normal(size=(50, 2)))
    loss_mask, moments = x[:, :1] < 1, RunningMeanStd(2, torch.float64)
    for rows in (slice(1), slice(1, 30), slice(30, None)):
        moments.update((x[rows] + offset) * scale, loss_mask[rows])
    kept = x[loss_mask[:, 0]]
    expected = (x - kept.mean(0)) / kept.std(0, correction=0)
    torch.testing.assert_close(moments.standardise((x + offset) * scale), expected, atol=1e-6, rtol=0)


@given(st.floats(-1e8, 1e8), SCALES)
def test_a_column_that_has_been_constant_is_ignored_when_it_first_moves(constant, move):
    moments = RunningMeanStd(1, torch.float64)
    moments.update(torch.full((1000, 1), constant, dtype=torch.float64), torch.tensor(True))
    assert moments.standardise(torch.tensor([constant + move])) == 0


@pytest.mark.parametrize("shape", [(8, 8, 2), (2, 50, 9), (40, 40, 2), (100, 100, 2)])
@pytest.mark.parametrize("dtype", [np.float32, np.uint8])
def test_images_are_read_the_same_for_any_bounds_scale_and_offset(shape, dtype):
    def features(scale, offset, bound):
        torch.manual_seed(0)
        inputs = Inputs([Source(Box(0, bound, shape, dtype), 1)], NetworkSettings())
        images = torch.from_numpy(
            (np.random.default_rng(0).integers(2, size=(6, 1, *shape)) * scale + offset).astype(dtype)
        )
        inputs.track([[images]], [torch.ones(6, 1, dtype=torch.bool)])
        return inputs([[images]]).detach()

    plain = features(1, 0, 1)
    assert plain.std(0).max() > 0.01
    torch.testing.assert_close(features(np.arange(shape[-1]) + 1, 100, 255), plain, atol=1e-3, rtol=0)


@pytest.mark.parametrize("shape", [(), (3,), (8, 8, 2), (40, 40, 1)])
@pytest.mark.parametrize("dtype", [bool, np.int8, np.int32, np.int64, np.float16, np.float64])
def test_a_box_of_any_type_is_standardised(shape, dtype):
    inputs = Inputs([Source(Box(0, 1, shape, dtype), 1)], NetworkSettings())
    obs = torch.from_numpy(np.stack([np.zeros((1, *shape), dtype), np.ones((1, *shape), dtype)]))
    inputs.track([[obs]], [torch.ones(2, 1, dtype=torch.bool)])
    assert inputs.encoders[0].parts[0].moments.std.unique().tolist() == [0.5]
    assert inputs([[obs]]).dtype == torch.float32


def test_the_zeros_of_an_absent_agent_stay_out_of_a_central_critics_statistics():
    harness = Harness(Ragged, algo="maddpg", agents={"mortal": {"algo": "random"}})
    steps = harness.advance(40)
    critic = harness.learners[1].critics[0].network.networks[0]
    lived = 1 + sum(step.current.alive["mortal"][0] for step in steps[:-1])
    assert critic.inputs.encoders[1].parts[0].moments.count[0] == lived < 40


@pytest.mark.parametrize("algo", ["mappo", "rippo", "maddpg", "isac", "iql", "rqmix"])
@pytest.mark.parametrize("truncates", [False, True])
def test_training_gives_the_same_policy_in_other_units(algo, truncates):
    """Powers of two, so that rounding cannot send the two runs different ways."""

    def first_layer(**units):
        own = (
            {"rollout_length": 10} if algo.endswith("ppo") else {"warmup_steps": 40, "updates_per_step": 0.1}
        )
        harness = Harness(partial(Units, truncates=truncates, **units), 4, algo=algo, hidden=[8], **own)
        before = harness.team.groups[0].policy.hidden[0].weight.clone()
        harness.advance(30)
        return harness.team.groups[0].policy.hidden[0].weight - before

    plain = first_layer()
    other = first_layer(
        scales=[2.0**-27, 2.0**27, 1, 1], offsets=[0, 2.0**40, -1024, 7], pay=2.0**-27, base_pay=2.0**-17
    )
    assert plain.abs().max() > 1e-3
    torch.testing.assert_close(other, plain, atol=2e-4, rtol=0)


def scaled_returns(episodes, gamma):
    """The discounted return of each episode's scaled rewards. All end by termination."""
    scaler, rewards = RewardScaler(np.zeros(1, int), 1, gamma, True), np.concatenate(episodes)[:, None, None]
    ends = np.isin(np.arange(len(rewards)) + 1, np.cumsum(list(map(len, episodes))))[:, None, None]
    every = np.ones_like(ends)
    scaler.age(every, ends, ~every)
    scaled, scale = scaler(rewards, every, gamma * ~ends, every, np.array([False]))
    parts = np.split(scaled.ravel(), np.flatnonzero(ends)[:-1] + 1)
    return np.array([part @ gamma ** np.arange(len(part)) for part in parts]), scale


@given(
    st.lists(st.integers(1, 9), min_size=2, max_size=6), st.sampled_from([0.5, 0.99, 1.0]), st.floats(-50, 50)
)
def test_scaling_changes_no_difference_between_returns(lengths, gamma, offset):
    episodes = [np.random.default_rng(k).normal(offset, 1, length) for k, length in enumerate(lengths)]
    real = np.array([rewards @ gamma ** np.arange(len(rewards)) for rewards in episodes])
    scaled, scale = scaled_returns(episodes, gamma)
    assert (scaled - scaled[0]) * scale.std == pytest.approx(real - real[0], abs=1e-3)
    assert (scale.low - 1e-4 <= scaled).all() and (scaled <= scale.high + 1e-4).all()


def test_a_constant_reward_scales_to_nothing_and_a_rare_one_to_no_more_than_ten():
    assert scaled_returns([np.full(5, -0.1)] * 9, 0.99)[0].tolist() == [0] * 9
    assert scaled_returns([np.zeros(1)] * 9999 + [np.ones(1)], 0.99)[0].max() == pytest.approx(10)


@pytest.mark.parametrize("algo", ["mappo", "maddpg", "vdn"])
def test_values_are_logged_in_the_envs_units_and_a_run_says_when_they_leave_their_range(algo, caplog):
    own = {"rollout_length": 60} if algo == "mappo" else {"warmup_steps": 200, "updates_per_step": 0.5}
    harness = Harness(Corridor, 4, algo=algo, hidden=[4], gamma=0.9, lr=0, **own)
    learner = harness.learner
    harness.advance(120)
    assert -100 <= learner.logged["shared/value"] <= -50 and not caplog.text
    if algo == "mappo":
        learner.critics[0].scale.mean.fill_(1e4)
    else:
        network = learner.critics[0].network.networks[0] if algo == "maddpg" else learner.groups[0].policy
        network.output.bias.data.fill_(1e4)
    harness.advance(120)
    assert caplog.text.count("but its rewards allow only -100 to") == 1


@pytest.mark.parametrize("algo", ["mappo", "iql", "masac"])
@pytest.mark.parametrize("normalize", [False, True])
@pytest.mark.parametrize("gamma", [0, 1])
def test_rewards_of_one_sign_with_no_discount_or_no_future_stay_finite(algo, normalize, gamma):
    own = {"rollout_length": 10} if algo == "mappo" else {"warmup_steps": 10, "updates_per_step": 0.2}
    harness = Harness(Corridor, algo=algo, hidden=[4], gamma=gamma, normalize_rewards=normalize, **own)
    harness.advance(70)
    assert harness.learner.updates and all(x.isfinite() for x in harness.learner.logged.values())


def test_any_agent_of_a_team_with_one_reward_can_be_the_one_out_of_range(caplog):
    harness = Harness(Corridor, algo="maddpg", common_reward=True, warmup_steps=0, updates_per_step=0.2)
    harness.advance(10)
    harness.learner.objective.warn_if_out_of_range(torch.tensor([-1000.0, 1e6]))
    assert "average 1e+06" in caplog.text
