"""Over random nested spaces and lifetimes, a vector env equals plain envs stepped one at a time."""

from functools import partial
from operator import itemgetter

import numpy as np
import pytest
from gymnasium import spaces
from hypothesis import given, settings
from hypothesis import strategies as st

from marl_runtime import make_vec_env
from marl_runtime.envs.sampling import sample_actions
from marl_runtime.envs.trees import leaves, map_tree
from tests.envs.toys import Noise

SHAPES = st.lists(st.integers(1, 3), max_size=3).map(tuple)
LEAVES = st.one_of(
    st.builds(
        spaces.Box,
        st.just(0),
        st.just(9),
        SHAPES,
        st.sampled_from([np.float32, np.float64, np.uint8, np.int64]),
    ),
    st.builds(spaces.Discrete, st.integers(1, 5), start=st.integers(-2, 2)),
    st.builds(spaces.MultiDiscrete, st.lists(st.integers(1, 4), min_size=1, max_size=3)),
    st.builds(spaces.MultiBinary, st.integers(1, 3)),
)
SPACES = st.recursive(
    LEAVES,
    lambda inner: (
        st.lists(inner, min_size=1, max_size=2).map(spaces.Tuple)
        | st.dictionaries(st.sampled_from("xyz"), inner, min_size=1).map(spaces.Dict)
    ),
    max_leaves=4,
)
MOMENTS = st.lists(st.integers(0, 7), min_size=1, max_size=4, unique=True).map(sorted)


@st.composite
def factories(draw):
    agents = draw(st.lists(st.sampled_from(["a", "b", 3, ("c", 4)]), min_size=1, unique=True))
    moments = {agent: draw(MOMENTS) for agent in agents}
    moments[agents[0]][0] = 0
    lives = {
        agent: list(zip(times[::2], [*times[1::2], None], strict=False)) for agent, times in moments.items()
    }
    observed, acted = ({agent: draw(SPACES) for agent in agents} for _ in range(2))
    return partial(Noise, observed, acted, lives, draw(st.integers(1, 8)), global_draws=False)


def assert_frame(frame, index, plain, obs):
    for agent in plain.possible_agents:
        space = plain.observation_space(agent)
        assert frame.alive[agent][index] == (agent in obs)
        assert frame.acting[agent][index] == (agent in plain.agents)
        found = leaves(space, map_tree(itemgetter(index), frame.obs[agent]))
        expected = leaves(space, obs[agent]) if agent in obs else map(np.zeros_like, found)
        for leaf, wanted in zip(found, expected, strict=True):
            np.testing.assert_array_equal(leaf, wanted, strict=True)


def assert_same_as_plain(factory, workers):
    rng, plains = np.random.default_rng(0), [factory() for _ in range(3)]
    with make_vec_env(factory, 3, workers=workers) as env:
        env.reset(seed=0)
        for index, (plain, seed) in enumerate(zip(plains, env.get_attr("seed"), strict=True)):
            assert_frame(env.frame, index, plain, plain.reset(seed)[0])
        for _ in range(10):
            actions = sample_actions(env, rng)
            step = env.step(actions)
            for index, (plain, seed) in enumerate(zip(plains, env.get_attr("seed"), strict=True)):
                own = {agent: map_tree(itemgetter(index), actions[agent]) for agent in plain.agents}
                obs, rewards, terminations, truncations, infos = plain.step(own)
                assert_frame(step.reached, index, plain, obs)
                for agent in plain.possible_agents:
                    assert step.rewards[agent][index] == np.float32(rewards.get(agent, 0))
                    assert step.terminations[agent][index] == terminations.get(agent, False)
                    assert step.truncations[agent][index] == truncations.get(agent, False)
                    assert step.infos[agent][index] == infos.get(agent, {})
                assert step.ended[index] == (not plain.agents)
                obs = {agent: obs[agent] for agent in plain.agents} or plain.reset(seed)[0]
                assert_frame(step.current, index, plain, obs)


@pytest.mark.parametrize(("workers", "examples"), [(0, 50), (2, 6)])
@pytest.mark.thorough(but=["0-50"])
def test_a_vector_env_equals_plain_envs(workers, examples):
    @settings(max_examples=examples, derandomize=True, deadline=None, database=None)
    @given(factories())
    def holds(factory):
        assert_same_as_plain(factory, workers)

    holds()
