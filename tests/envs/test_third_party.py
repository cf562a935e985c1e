"""Other people's envs, as they are."""

import numpy as np
import pettingzoo
import pytest
from pettingzoo.test import api_test, parallel_api_test

from marl_runtime.envs.sampling import sample_actions
from marl_runtime.envs.trees import leaves
from marl_runtime.references.loading import load_reference
from tests.envs.playing import idle_steps, random_steps, record
from tests.envs.toys import Clock

FORAGING = "gym:lbforaging:Foraging-8x8-2p-2f-v3"
ENVS = [
    ("butterfly/knights_archers_zombies", {"max_cycles": 30}, 55),
    ("sisl/multiwalker-v10", {"terminate_on_fall": False}, 130),
    ("sisl/pursuit", {"max_cycles": 6}, 9),
    ("butterfly/pistonball", {"n_pistons": 4, "max_cycles": 5}, 8),
    ("butterfly/cooperative_pong", {"max_cycles": 5}, 8),
    ("classic/tictactoe", {}, 30),
    ("classic/leduc_holdem", {}, 30),
    (FORAGING, {}, 60),
    ("gym:rware:rware-tiny-2ag-v2", {"max_steps": 20}, 30),
    ("magent2.environments.combined_arms_v6:parallel_env", {"map_size": 16, "max_cycles": 20}, 30),
]


@pytest.mark.filterwarnings("ignore:.*render mode")
@pytest.mark.parametrize(("name", "options", "count"), ENVS, ids=[name for name, *_ in ENVS])
@pytest.mark.thorough(but=["knights", "tictactoe", "lbforaging"])
def test_workers_change_nothing_and_a_snapshot_replays(build, name, options, count):
    here, away = (build(name, workers=workers, compiled=False, env_kwargs=options) for workers in (0, 2))
    for env in (here, away):
        env.reset(seed=0)
    steps = random_steps(here, count)
    assert record(steps) == record(random_steps(away, count))
    assert any(
        (step.reached.alive[agent] & ~step.reached.acting[agent]).any()
        for step in steps
        for agent in here.possible_agents
    )
    seen = {
        b"".join(
            leaf.tobytes()
            for agent, obs in step.reached.obs.items()
            for leaf in leaves(here.single_observation_space(agent), obs)
        )
        for step in steps
    }
    assert len(seen) > count / 2, "frozen observations would make any two back ends agree"
    snapshot = here.snapshot()
    expected = record(random_steps(here, count // 2))
    assert away.restore(snapshot)
    assert record(random_steps(away, count // 2)) == expected


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("mpe/simple_tag", {}),
        ("mpe/simple_reference", {"continuous_actions": True}),
        ("butterfly/knights_archers_zombies", {"max_cycles": 40}),
        ("butterfly/pistonball", {"n_pistons": 4, "max_cycles": 4, "render_mode": "rgb_array"}),
        ("sisl/multiwalker", {"max_cycles": 20}),
        ("sisl/pursuit", {"max_cycles": 8}),
    ],
)
def test_short_cuts_give_what_the_env_gives_by_hand(build, name, options):
    rng, spy = np.random.default_rng(0), build(Clock, 1)
    spy.reset(seed=5)
    env, plain = (
        build(name, 1, compiled=False, env_kwargs=options),
        pettingzoo.make("parallel", name, **options),
    )
    env.reset(seed=5)
    plain.reset(seed=spy.get_attr("seed")[0])
    while plain.agents:
        actions = sample_actions(env, rng)
        step = env.step(actions)
        obs, rewards, *_ = plain.step({agent: actions[agent][0] for agent in plain.agents})
        np.testing.assert_array_equal(step.reached.state[0], plain.state())
        for agent in obs:
            np.testing.assert_array_equal(step.reached.obs[agent][0], obs[agent])
            assert step.rewards[agent][0] == np.float32(rewards[agent])
    assert step.ended[0]


def test_a_gymnasium_time_limit_is_a_truncation(build):
    last = idle_steps(build(FORAGING, compiled=False), 50)[-1]
    assert last.ended.all() and last.truncations["agent_1"].all() and not last.terminations["agent_1"].any()


def test_multiwalkers_state_is_used_only_where_it_works(build):
    assert build("multiwalker", env_kwargs={"terminate_on_fall": False}).spec.state_space is None
    assert build("multiwalker").spec.state_space is not None


@pytest.mark.parametrize(
    "scenario",
    [
        "tictactoe",
        lambda: pettingzoo.utils.turn_based_aec_to_parallel(pettingzoo.make("aec", "classic/tictactoe")),
    ],
)
def test_a_game_of_tictactoe(build, scenario):
    env = build(scenario, 1)
    env.reset(seed=0)
    for turn, square in enumerate([0, 3, 1, 4, 2]):
        mover = env.possible_agents[turn % 2]
        assert env.frame.acting[mover][0] and env.frame.action_mask[mover].sum() == 9 - turn
        step = env.step({mover: [square]})
    assert step.ended[0] and [reward[0] for reward in step.rewards.values()] == [1, -1]


def test_the_parallel_form_is_preferred(build):
    assert not build("classic/rps").spec.turn_based


@pytest.mark.filterwarnings("ignore")
def test_the_examples_pass_pettingzoos_own_tests():
    parallel_api_test(load_reference("scenarios/minefield.py:make")(), num_cycles=50)
    api_test(load_reference("scenarios/nim.py:make")(), num_cycles=50)
