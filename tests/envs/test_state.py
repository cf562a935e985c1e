"""A critic gets the env's real state, or none."""

import numpy as np
import pytest

from marl_runtime.errors import EnvError
from tests.envs.playing import column, idle_steps
from tests.envs.toys import Clock, clock


def failing_when(condition, **options):
    def state(env):
        if condition(env):
            raise AttributeError("no walker")
        return np.array([10 + env.t, 0, 0], np.float32)

    return clock(state=state, **options)


def test_state_is_served_in_both_frames(make):
    env = make(failing_when(lambda _: False, limit=2))
    steps = idle_steps(env, 2)
    assert env.spec.state_space.shape == (3,) and not env.spec.state_is_joined
    assert column(steps, lambda s: s.reached.state[:, 0]) == [11, 12]
    assert column(steps, lambda s: s.current.state[:, 0]) == [11, 10]


@pytest.mark.parametrize(
    "factory", [Clock, failing_when(lambda env: env.t == 3), failing_when(lambda env: not env.agents)]
)
def test_a_state_that_is_missing_or_fails_where_it_is_needed_is_not_used(build, factory):
    env = build(factory)
    assert env.spec.state_space is None
    assert (env.spec.state_fault is None) == (factory is Clock)
    assert all(step.reached.state is None for step in idle_steps(env, 6))


def test_state_may_fail_once_every_agent_has_terminated(build):
    steps = idle_steps(build(failing_when(lambda env: not env.agents, lives={"a": [(0, 2)]})), 2)
    assert column(steps, lambda s: s.reached.state[:, 0]) == [11, 0]


def test_a_failure_that_the_probe_missed_is_an_error(build):
    with pytest.raises(EnvError, match=r"env 0.*state\(\) worked at the start.*no walker"):
        idle_steps(build(failing_when(lambda env: env.resets == 2)), 5)


def test_nan_in_the_state_is_named(build):
    with pytest.raises(EnvError, match=r"env 0: state\(\): expected finite numbers, found nan"):
        idle_steps(build(clock(state=lambda env: np.array([np.nan if env.t == 2 else 0.0]))), 2)


def test_a_state_is_joined_only_if_it_stays_so(build):
    assert build(clock(state=lambda env: np.array([env.t, env.t]))).spec.state_is_joined
    assert not build(clock(state=lambda env: np.array([env.t, min(env.t, 3)]))).spec.state_is_joined
