"""A restored env goes on exactly, or says that it cannot."""

import numpy as np
import pytest

from marl_runtime.envs.vector import action_log as history
from marl_runtime.envs.wrappers import EpisodeStatistics, FrameStack
from marl_runtime.errors import UsageError
from tests.envs.playing import idle_steps, random_steps, record
from tests.envs.toys import Clock, clock, nested


def is_plain_data(value):
    if isinstance(value, dict | list | tuple):
        return all(map(is_plain_data, value.values() if isinstance(value, dict) else value))
    return value is None or type(value) in (str, int, float, bool) or value.dtype != object


@pytest.mark.parametrize(
    ("scenario", "steps", "before", "after"),
    [
        (nested, 0, 0, 0),
        (nested, 11, 0, 2),
        (nested, 14, 2, 0),
        ("scenarios/minefield.py:make", 9, 2, 1),
        ("scenarios/nim.py:make", 8, 0, 0),
        ("mpe/simple_speaker_listener", 30, 0, 0),
    ],
)
def test_a_snapshot_restores_through_wrappers_with_any_worker_count(build, scenario, steps, before, after):
    first, second = (EpisodeStatistics(FrameStack(build(scenario, 5, workers=n), 2)) for n in (before, after))
    first.reset(seed=4)
    random_steps(first, steps)
    first.episodes.clear()
    snapshot = first.snapshot()
    expected = record(random_steps(first, 25, seed=1))
    assert is_plain_data(snapshot)
    assert second.restore(snapshot)
    assert record(random_steps(second, 25, seed=1)) == expected
    assert second.episodes and second.episodes == first.episodes


def test_a_restored_env_can_be_saved_again(build):
    envs = [build("scenarios/minefield.py:make", 6) for _ in range(3)]
    envs[0].reset(seed=0)
    random_steps(envs[0], 5)
    assert envs[1].restore(envs[0].snapshot())
    assert record(random_steps(envs[0], 2)) == record(random_steps(envs[1], 2))
    assert envs[2].restore(envs[1].snapshot())
    assert record(random_steps(envs[0], 9)) == record(random_steps(envs[2], 9))


def unseeded(*_):
    return np.random.default_rng().random(1)


def fails_in_second_episode(env, _):
    return 1 / (env.resets != 2)


@pytest.mark.parametrize(
    "factory",
    [clock(observe=unseeded), clock(pay=lambda *_: unseeded()[0]), clock(pay=fails_in_second_episode)],
)
def test_an_env_that_does_not_replay_starts_fresh_episodes(build, factory):
    env = EpisodeStatistics(build(factory))
    idle_steps(env, 3)
    assert not env.restore(env.snapshot())
    assert env.get_attr("t") == [0, 0]
    random_steps(env, 5)
    assert [episode.steps for episode in env.episodes] == [5, 5]


def test_an_endless_episode_does_not_fill_memory(build, monkeypatch):
    monkeypatch.setattr(history, "MOST_STEPS_KEPT", 4)
    env = build(clock(limit=10**9))
    idle_steps(env, 4)
    assert env.restore(env.snapshot())
    random_steps(env, 1)
    assert not env.restore(env.snapshot())


def test_a_snapshot_of_something_else_is_refused(build):
    env = build(Clock, 2)
    env.reset(seed=0)
    with pytest.raises(UsageError, match=r"3 envs.*found one of 2 envs"):
        build(Clock, 3).restore(env.snapshot())
    with pytest.raises(UsageError, match="snapshot of FrameStack"):
        FrameStack(env, 2).restore(env.snapshot())
