"""Names, options, and the PettingZoo form."""

import numpy as np
import pytest
from mpe2.all_modules import mpe_environments
from pettingzoo.test import parallel_api_test, parallel_seed_test

from marl_runtime.errors import UsageError
from marl_runtime.mpe import SCENARIO_NAMES, UncoveredOption, find_scenario, parallel_env


@pytest.mark.parametrize("registered", mpe_environments)
def test_every_spelling_of_mpe2s_current_version_is_found(registered):
    module = mpe_environments[registered].__name__.removeprefix("mpe2.")
    stem, _, version = module.rpartition("_v")
    agents = find_scenario(f"mpe/{stem}")().agents
    for name in (module, f"mpe/{module}", f"mpe/{stem}-v{version}"):
        assert find_scenario(name)().agents == agents
    assert find_scenario(f"mpe/{stem}-v{int(version) + 1}") is None


@pytest.mark.parametrize("name", ["simple_spread", "mpe/spread", "mpe_original/simple_tag", "pursuit_v6", ""])
def test_other_names_are_not_found(name):
    assert find_scenario(name) is None


@pytest.mark.parametrize(
    "options", [{"curriculum": True}, {"benchmark_data": True}, {"render_mode": "human"}]
)
def test_options_left_to_mpe2_are_named(options):
    with pytest.raises(UncoveredOption, match=next(iter(options))):
        find_scenario("mpe/simple_tag")(**options)


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("mpe/simple_spread", {"local_ration": 0.2}, "Did you mean 'local_ratio'"),
        ("mpe/simple_spread", {"local_ratio": 1.5}, "local_ratio must be a number from 0 to 1, found 1.5"),
        ("mpe/simple_spread", {"N": 0}, "N must be a whole number from 1 to 1,000"),
        ("mpe/simple_spread", {"N": 10**9}, "N must be a whole number from 1 to 1,000"),
        ("mpe/simple_spread", {"N": 600}, "number of entities.*1,000, found 1200"),
        ("mpe/simple_spread", {"N": 2.5, "curriculum": True}, "N must be"),
        ("mpe/simple_spread", {"knn_mode": "mask"}, "Did you mean 'masked'"),
        ("mpe/simple_spread", {"radius": float("nan")}, "radius must be"),
        ("mpe/simple_spread", {"radius": 0}, "radius must be above 0"),
        ("mpe/simple_spread", {"num_agent_neighbors": 0}, "num_agent_neighbors must be"),
        ("mpe/simple", {"continuous_actions": "false"}, "true or false"),
        ("mpe/simple", {"max_cycles": 0}, "max_cycles must be"),
        ("mpe/simple", {"radius": 1.0}, "Unknown option 'radius'"),
        ("mpe/simple", {"curriculum": True}, "Unknown option 'curriculum'"),
        ("mpe/simple", {"render_mode": "rgb"}, "Unknown render_mode"),
        ("mpe/collect_treasure", {"num_deposits": 7}, "from 1 to 6"),
        ("mpe_original/simple_spread", {"N": 4}, "Unknown option 'N'.*num_agents"),
        ("mpe_original/simple_spread", {"render_mode": "human"}, "rgb_array"),
        ("mpe_original/simple_reference", {"num_agents": 3}, "num_agents must be 2"),
    ],
)
def test_bad_options_are_refused(name, options, message):
    with pytest.raises(UsageError, match=f"{name}: .*{message}") as caught:
        find_scenario(name)(**options)
    assert not isinstance(caught.value, UncoveredOption)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("continuous", [False, True])
@pytest.mark.parametrize("name", SCENARIO_NAMES)
@pytest.mark.thorough(but=["False"])
def test_pettingzoos_own_tests_pass(name, continuous):
    parallel_api_test(parallel_env(name, continuous_actions=continuous), num_cycles=30)
    parallel_seed_test(lambda: parallel_env(name, continuous_actions=continuous), num_cycles=30)


def test_a_parallel_env_stays_at_its_last_moment_until_reset():
    env = parallel_env("mpe/simple_speaker_listener", max_cycles=1, render_mode="rgb_array")
    first, _ = env.reset(seed=0)
    obs, rewards, terminations, truncations, _ = env.step({"speaker_0": 2, "listener_0": 1})
    assert env.agents == []
    assert (type(rewards["speaker_0"]), terminations["speaker_0"], truncations["speaker_0"]) == (
        float,
        False,
        True,
    )
    np.testing.assert_array_equal(env.state(), np.concatenate(list(obs.values())))
    assert env.render().shape == (700, 700, 3)
    with pytest.raises(UsageError, match="Call reset"):
        env.step({"speaker_0": 2, "listener_0": 1})
    assert not np.array_equal(env.reset()[0]["listener_0"], first["listener_0"])


def test_an_unknown_parallel_env_gets_the_nearest_name():
    with pytest.raises(UsageError, match="Did you mean 'mpe/simple_tag'"):
        parallel_env("mpe/simple_tagg")
