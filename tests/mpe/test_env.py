"""The vector env contract, as the compiled env keeps it."""

import copy
import pickle
import threading

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from marl_runtime.compiled import batch
from marl_runtime.errors import UsageError
from marl_runtime.mpe import SCENARIO_NAMES
from tests.mpe.twins import compiled, random_actions

CHASE = {"num_adversaries": 12, "terminate_on_success": True, "max_cycles": 6}
"""Tag in which envs end at different times."""


def play(env, steps, seed=0):
    rng = np.random.default_rng(seed)
    return [env.step(random_actions(env, rng)) for _ in range(steps)]


def contents(step):
    return [
        step.reached.state,
        step.current.state,
        step.reached.obs,
        step.rewards,
        step.terminations,
        step.ended,
    ]


def starts(env, seed):
    env.reset(seed=seed)
    return env.frame.state


def test_unlike_agents_keep_their_shapes():
    env = compiled("mpe/simple_speaker_listener", 4)
    obs, infos = env.reset(seed=0)
    assert {agent: value.shape for agent, value in obs.items()} == {
        "speaker_0": (4, 3),
        "listener_0": (4, 11),
    }
    assert list(infos["speaker_0"]) == [{}] * 4
    assert (env.spec.compiled, env.spec.state_is_joined, env.spec.max_steps) == (True, True, 25)
    (step,) = play(env, 1)
    assert step.current is step.reached is env.frame
    assert step.rewards["speaker_0"].dtype == np.float32
    np.testing.assert_array_equal(step.current.state, np.hstack(list(step.current.obs.values())))


def test_only_envs_that_end_are_reset():
    env = compiled("mpe/simple_tag", 64, **CHASE)
    env.reset(seed=0)
    lengths, partly = np.zeros(64, int), 0
    for step in play(env, 20):
        lengths += 1
        terminated, truncated = step.terminations["agent_0"], step.truncations["agent_0"]
        np.testing.assert_array_equal(terminated, step.rewards["adversary_0"] > 0)
        np.testing.assert_array_equal(truncated, (lengths == 6) & ~terminated)
        np.testing.assert_array_equal(step.ended, terminated | truncated)
        np.testing.assert_array_equal(step.ended, (step.reached.state != step.current.state).any(axis=1))
        np.testing.assert_array_equal(step.reached.acting["agent_0"], ~step.ended)
        assert step.reached.alive["agent_0"].all() and step.current.acting["agent_0"].all()
        assert not step.current.obs["agent_0"][step.ended, :2].any(), "a new episode starts at rest"
        partly += 0 < step.ended.sum() < 64
        lengths[step.ended] = 0
    assert partly > 10


def test_messages_do_not_outlive_the_episode():
    env = compiled("mpe/simple_speaker_listener", 3, max_cycles=1)
    env.reset(seed=0)
    (step,) = play(env, 1)
    assert step.reached.obs["listener_0"][:, -3:].sum() == 3
    assert not step.current.obs["listener_0"][:, -3:].any()


def test_results_are_the_callers_to_keep():
    env = compiled("mpe_original/simple_spread", 4, max_cycles=2)
    env.reset(seed=0)
    steps = play(env, 2)
    kept = copy.deepcopy([[*contents(step), list(step.infos["agent_0"])] for step in steps])
    steps[0].truncations["all"] = True
    later = play(env, 5, seed=1)
    np.testing.assert_equal([[*contents(step), list(step.infos["agent_0"])] for step in steps], kept)
    assert list(later[0].truncations) == env.possible_agents
    for shared in (steps[0].ended, steps[0].current.alive["agent_0"], steps[1].truncations["agent_0"]):
        with pytest.raises(ValueError, match="read-only"):
            shared[0] = False


def test_seeds_repeat_and_share_no_streams():
    env = compiled("mpe/simple", 200, max_cycles=1)
    seen = [[starts(env, seed), *(step.current.state for step in play(env, 9))] for seed in (1, 2, 1)]
    np.testing.assert_array_equal(seen[0], seen[2])
    assert len(np.unique(np.reshape(seen[:2], (-1, 4)), axis=0)) == 2 * 10 * 200
    assert not np.array_equal(starts(compiled("mpe/simple"), None), starts(compiled("mpe/simple"), None))


@settings(max_examples=10, derandomize=True, deadline=None, database=None)
@given(seed=st.integers(0, 2**70), num_envs=st.integers(3, 200))
def test_an_episode_depends_only_on_seed_env_and_number(seed, num_envs):
    played, skipped = compiled("mpe/simple_tag", num_envs, **CHASE), compiled("mpe/simple_tag", 3, **CHASE)
    found = [starts(played, seed)[2], *(step.current.state[2] for step in play(played, 18) if step.ended[2])]
    np.testing.assert_array_equal(found, [starts(skipped, None if k else seed)[2] for k in range(len(found))])


@pytest.mark.parametrize("name", SCENARIO_NAMES)
def test_a_snapshot_goes_on_exactly_in_another_env(name, tmp_path):
    first, second = compiled(name, 50, max_cycles=7), compiled(name, 50, max_cycles=7)
    first.reset(seed=3)
    now = play(first, 10)[-1].current
    snapshot = first.snapshot()
    expected = [contents(step) for step in play(first, 10)]
    np.savez(tmp_path / "snapshot.npz", **snapshot)
    assert second.restore(dict(np.load(tmp_path / "snapshot.npz")))
    np.testing.assert_equal(second.frame.obs, now.obs)
    np.testing.assert_equal([contents(step) for step in play(second, 10)], expected)


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda env: pickle.loads(pickle.dumps(env))])
def test_a_copy_goes_its_own_way_from_the_same_moment(clone):
    env = clone(compiled("mpe/collect_treasure", 3))
    env.reset(seed=0)
    play(env, 20)
    twin = clone(env)
    np.testing.assert_equal(*([contents(step) for step in play(each, 10)] for each in (twin, env)))


def test_a_snapshot_of_another_env_is_refused():
    small, large = compiled("mpe/simple", 1), compiled("mpe/simple", 2)
    small.reset(seed=0)
    with pytest.raises(UsageError, match=r"another env.*\(2, 2, 2\), found \(1, 2, 2\)"):
        large.restore(small.snapshot())


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("mpe/simple_tag", CHASE | {"num_agent_neighbors": 2}),
        ("mpe/collect_treasure", {"continuous_actions": True}),
        ("mpe/simple_line", {}),
        ("mpe_original/simple_reference", {}),
    ],
)
def test_results_do_not_depend_on_the_thread_count(name, options, monkeypatch):
    monkeypatch.setattr(batch, "_BYTES_PER_THREAD", 1)
    results = []
    for threads in (1, 3):
        monkeypatch.setattr(batch, "_thread_limit", lambda threads=threads: threads)
        env = compiled(name, 500, **options)
        env.reset(seed=0)
        results.append([contents(step) for step in play(env, 27)])
    np.testing.assert_equal(*results)
    assert any(thread.name.startswith("marl-envs") for thread in threading.enumerate())


@pytest.mark.parametrize("name", SCENARIO_NAMES)
def test_a_small_batch_needs_no_threads(name, monkeypatch):
    monkeypatch.setattr(batch, "_pool", None)
    env = compiled(name, 128)
    env.reset(seed=0)
    assert play(env, 25)[-1].ended.all()


def test_each_env_of_a_batch_steps_as_it_would_alone():
    many, one = compiled("mpe/simple_world_comm", 300), compiled("mpe/simple_world_comm", 1)
    many.reset(seed=0)
    snapshot = many.snapshot()
    one.restore({name: array if name == "key" else array[290:291] for name, array in snapshot.items()})
    rng = np.random.default_rng(0)
    for _ in range(10):
        actions = random_actions(many, rng)
        alone = one.step({agent: action[290:291] for agent, action in actions.items()})
        np.testing.assert_array_equal(many.step(actions).reached.state[290], alone.reached.state[0])


def test_colliders_at_one_point_stay_finite():
    env = compiled("mpe/simple_spread")
    env.reset(seed=0)
    env.restore(env.snapshot() | {"pos": np.zeros((1, 6, 2))})
    assert np.isfinite(play(env, 1)[0].reached.state).all()


@pytest.mark.parametrize(
    ("name", "options", "action", "message"),
    [
        ("mpe/simple_spread", {}, np.array([0, 5]), r"env 1.*agent_1.*Discrete\(5\)"),
        ("mpe/simple_spread", {}, np.array([-1, 0]), r"env 0.*agent_1.*Discrete\(5\)"),
        ("mpe/simple_spread", {}, np.array([0.5, 1.0]), "agent_1"),
        ("mpe/simple_spread", {}, np.array([1]), r"agent_1.*\(2,\).*\(1,\)"),
        ("mpe/simple_spread", {}, np.zeros((2, 1), int), r"agent_1.*\(2, 1\)"),
        ("mpe/simple_reference", {}, np.array([49, 50]), "env 1.*agent_1"),
        ("mpe_original/simple_reference", {}, np.array([[4, 9], [5, 0]]), "env 1.*agent_1"),
        ("mpe_original/simple_reference", {}, np.array([[0, 10], [0, 0]]), "env 0.*agent_1"),
        (
            "mpe/simple_spread",
            {"continuous_actions": True},
            np.full((2, 5), np.nan, np.float32),
            "agent_1.*nan",
        ),
        ("mpe/simple_spread", {"continuous_actions": True}, np.full((2, 5), 1.5, np.float32), "agent_1.*1.5"),
    ],
)
def test_a_bad_action_is_refused_and_changes_nothing(name, options, action, message):
    env = compiled(name, 2, **options)
    env.reset(seed=0)
    before = env.snapshot()
    with pytest.raises(UsageError, match=message):
        env.step(random_actions(env, np.random.default_rng(0)) | {"agent_1": action})
    np.testing.assert_equal(env.snapshot(), before)


def test_missing_and_unknown_agents_are_named():
    env = compiled("mpe/simple_speaker_listener")
    env.reset(seed=0)
    zero = np.zeros(1, int)
    with pytest.raises(UsageError, match="no action for agent 'listener_0'"):
        env.step({"speaker_0": zero})
    with pytest.raises(UsageError, match="Did you mean 'listener_0'"):
        env.step({"speaker_0": zero, "listener": zero})
    with pytest.raises(UsageError, match="Unknown agent 'ghost'"):
        env.step({"speaker_0": zero, "listener_0": zero, "ghost": zero})


@pytest.mark.parametrize("action", [[1, 4], np.array([1, 4], np.uint8), np.array([1, 0, 4])[::2]])
def test_other_forms_of_an_action_mean_the_same(action):
    env = compiled("mpe/simple", 2)
    env.reset(seed=0)
    np.testing.assert_array_equal(env.step({"agent_0": action}).current.state[:, :2], [[-0.5, 0], [0, 0.5]])


def test_calls_out_of_order_or_range_are_refused():
    env = compiled("mpe/simple", 2)
    with pytest.raises(UsageError, match="call reset before step"):
        play(env, 1)
    with pytest.raises(UsageError, match="seed must be"):
        env.reset(seed=-1)
    env.reset(seed=np.int64(1))
    with pytest.raises(UsageError, match="from 0 to 1, found 2"):
        env.render(2)
    with pytest.raises(UsageError, match=r"num_envs must be at most.*4 GiB"):
        compiled("mpe/simple", 10**9)


@pytest.mark.parametrize("name", SCENARIO_NAMES)
def test_every_scenario_renders(name):
    env = compiled(name, 2)
    env.reset(seed=0)
    before = env.render()
    play(env, 3)
    assert (before.shape, before.dtype) == ((700, 700, 3), np.uint8)
    assert not np.array_equal(before, env.render())
    assert not np.array_equal(env.render(0), env.render(1))


@pytest.mark.parametrize(("rescaling", "radius"), [(True, 7.875), (False, 15.75)])
def test_entities_are_drawn_in_place(rescaling, radius):
    env = compiled("mpe/simple", dynamic_rescaling=rescaling)
    env.reset(seed=0)
    env.restore(env.snapshot() | {"pos": np.array([[[0.0, 0.0], [2.0, 1.0]]])})
    picture = env.render().astype(int)
    rows, columns = np.nonzero(picture[..., 0] > picture[..., 1])
    # 2.0 fills 0.9 of the half side, so a unit is 157.5 pixels, and y points up.
    np.testing.assert_allclose([columns.mean(), rows.mean()], [664.5, 192], atol=0.5)
    assert len(rows) == pytest.approx(np.pi * (radius + 0.5) ** 2, rel=0.05)
