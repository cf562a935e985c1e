"""A mixer is never left to fit the mean reward of opponents in silence."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchmarks.conformance import envs
from marl_runtime.config.layers import make_config
from marl_runtime.config.plan import make_plan
from marl_runtime.learners.sides import opposed_sides
from tests.harness import Harness


@given(st.integers(1, 4), st.integers(1, 4), st.floats(-100, 100), st.booleans(), st.integers(0, 99))
def test_two_sides_of_any_sizes_are_found_whatever_a_loss_pays(ours, theirs, loss, split, seed):
    won = np.random.default_rng(seed).random((100, 1)) < 0.3
    pay = [np.repeat(side / (size if split else 1), size, 1) for side, size in ((won, ours), (~won, theirs))]
    assert opposed_sides(loss + np.hstack(pay), 0.05) == [list(range(ours)), list(range(ours, ours + theirs))]


@given(st.integers(2, 6), st.sampled_from([0.01, 0.5]), st.integers(0, 99))
def test_independent_rewards_are_not_opposed_however_rare(agents, chance, seed):
    assert not opposed_sides(1.0 * (np.random.default_rng(seed).random((1000, agents)) < chance), 0.25)


@pytest.mark.parametrize(
    ("env", "settings", "teams"),
    [(envs.Contest, {}, 2), (envs.Contest, {"team": "one"}, 1), (envs.Roles, {}, 1), (envs.Split, {}, 1)],
)
def test_opposed_sides_get_a_team_each_unless_one_is_named(env, settings, teams):
    plan = make_plan(make_config({"scenario": env, "algo": "vdn"} | settings))
    assert len({own.team for own in plan.agents.values()}) == teams


@pytest.mark.parametrize(("env", "warnings"), [(envs.Contest, 1), (envs.Roles, 0), (envs.Relay, 0)])
def test_a_mixer_that_has_opponents_all_the_same_says_so_once(env, warnings, caplog):
    Harness(env, 20, algo="qmix", team="one", updates_per_step=0).advance(130)
    assert caplog.text.count("What left gain, right lose") == warnings
