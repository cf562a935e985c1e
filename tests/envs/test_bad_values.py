"""What does not fit is refused by name, whether it comes from the env or from the caller."""

import numpy as np
import pytest
from gymnasium import spaces

from marl_runtime import make_vec_env
from marl_runtime.envs.masks import read_action_mask
from marl_runtime.errors import EnvError, UsageError
from tests.envs.playing import idle_steps, zeros
from tests.envs.toys import NUMBER, Clock, clock

GRID = spaces.Box(0, 255, (2, 3), np.uint8)
PAIR = spaces.Dict({"x": NUMBER, "y": spaces.Tuple((NUMBER, NUMBER))})


def chosen(env, agent):
    return agent == "b" and env.t and env.actions["b"] == 1


def provoke(env):
    env.reset(seed=0)
    env.step({"a": [0, 0], "b": [0, 1]})


@pytest.mark.parametrize(
    ("space", "value", "message"),
    [
        (GRID, np.zeros(1), r"expected shape \(2, 3\), found shape \(1,\)"),
        (GRID, np.zeros((3, 2), np.uint8), r"expected shape \(2, 3\), found shape \(3, 2\)"),
        (GRID, np.full((2, 3), 300.7), "expected whole numbers that fit uint8, found 300.7"),
        (GRID, np.full((2, 3), -1), "expected whole numbers that fit uint8, found -1"),
        (GRID, object(), "expected numbers.*found object"),
        (GRID, [[1, 2, 3], [4]], "expected numbers.*found list"),
        (NUMBER, [np.nan], "expected finite numbers, found nan"),
        (NUMBER, [1e300], "expected finite numbers, found inf"),
        (spaces.Discrete(3, start=1), 0, r"expected a value in Discrete\(3, start=1\), found 0"),
        (PAIR, {"x": [0]}, r"expected a dict with keys \['x', 'y'\], found keys \['x'\]"),
        (PAIR, {"x": [0], "y": ([0],)}, r"expected a tuple of 2 at \['y'\]"),
        (PAIR, {"x": [0], "y": ([0], 0)}, r"expected shape \(1,\), found shape \(\) at \['y'\]\[1\]"),
    ],
)
def test_an_observation_that_does_not_fit_is_named(build, space, value, message):
    env = build(
        clock(lambda env, agent: value if chosen(env, agent) else space.sample(), observation_space=space)
    )
    with pytest.raises(EnvError, match=f"env 1: observation of agent 'b': {message}"):
        provoke(env)


@pytest.mark.parametrize("reward", [np.nan, -np.inf, None, "1", [1, 2]])
def test_a_reward_that_is_no_finite_number_is_named(build, reward):
    with pytest.raises(EnvError, match="env 1: reward of agent 'b': expected"):
        provoke(build(clock(pay=lambda env, agent: reward if chosen(env, agent) else 0)))


def test_workers_refuse_the_same_things(build):
    shrinking = clock(
        lambda env, agent: np.zeros(1 if chosen(env, agent) else (2, 3)), observation_space=GRID
    )
    with pytest.raises(
        EnvError, match=r"env 1: observation of agent 'b': expected shape \(2, 3\), found shape \(1,"
    ):
        provoke(build(shrinking, workers=2))
    with pytest.raises(EnvError, match=r"env 1: reward of agent 'b': expected a finite float32, found nan"):
        provoke(build(clock(pay=lambda env, agent: np.nan if chosen(env, agent) else 0), workers=2))


@pytest.mark.parametrize(
    ("space", "actions", "message"),
    [
        (
            spaces.Discrete(3),
            [0, 3],
            r"env 1: action of agent 'b': expected a value in Discrete\(3\), found 3",
        ),
        (spaces.Discrete(3), [0.5, 1], "env 0: action of agent 'b': expected whole numbers.*found 0.5"),
        (spaces.Discrete(3), [[0], [1]], r"expected shape \(2,\), found shape \(2, 1\)"),
        (spaces.Discrete(3), 1, r"expected shape \(2,\), found shape \(\)"),
        (spaces.MultiDiscrete([2, 4]), [[1, 3], [2, 3]], "env 1.*found 2"),
        (spaces.Box(-1, 1, (1,)), [[0], [1.5]], "env 1.*found 1.5"),
        (spaces.Box(-np.inf, np.inf, (1,)), [[np.inf], [0]], "env 0.*found inf"),
        (
            PAIR,
            {"x": [[0], [0]], "y": ([[0], [0]], [[0], [np.nan]])},
            r"env 1: action\['y'\]\[1\] of agent 'b'",
        ),
    ],
)
def test_a_bad_action_is_refused_before_any_env_moves(build, space, actions, message):
    env = build(clock(action_space=space))
    env.reset(seed=0)
    with pytest.raises(UsageError, match=message):
        env.step({"a": env.action_space("a").sample(), "b": actions})
    if not isinstance(actions, dict) and np.array_equal(typed := np.array(actions, space.dtype), actions):
        with pytest.raises(UsageError, match=message):
            env.step({"a": env.action_space("a").sample(), "b": typed})
    assert env.get_attr("t") == [0, 0]


def test_agents_must_be_known_and_present_unless_they_do_not_act(build):
    env = build(clock(lives={"anna": [(0, 1)], "b": [(0, None)]}))
    env.reset(seed=0)
    with pytest.raises(UsageError, match="Did you mean 'anna'"):
        env.step({"ana": [0, 0], "b": [0, 0]})
    with pytest.raises(UsageError, match="no action for agent 'anna'"):
        env.step({"b": [0, 0]})
    env.step(zeros(env))
    env.step({"b": [0, 0]})
    assert env.step({"anna": [np.nan, 99], "b": [1.0, 2.0]}).rewards["b"].tolist() == [1, 1]
    assert env.get_attr("actions") == [{"b": 1}, {"b": 2}]


@pytest.mark.parametrize(
    "space",
    [spaces.Sequence(spaces.Discrete(2)), spaces.Text(5), spaces.Dict({"g": spaces.Graph(NUMBER, None)})],
)
def test_spaces_of_no_fixed_shape_are_refused_at_construction(space):
    with pytest.raises(UsageError, match=r"observation space of agent 'a' holds (Sequence|Text|Graph)"):
        make_vec_env(clock(observation_space=space))


def test_factories_that_cannot_work_are_refused_at_construction():
    nameless, shared, sizes = Clock(), Clock(), iter(range(2, 9))
    del nameless.possible_agents
    for factory, message in [
        (lambda: nameless, "no possible_agents"),
        (lambda: shared, "same env twice"),
        (lambda: Clock(action_space=spaces.Discrete(next(sizes))), "same spaces"),
        (lambda: None, "must build a PettingZoo env"),
        (shared, "a function that builds a new env"),
    ]:
        with pytest.raises(UsageError, match=message):
            make_vec_env(factory, 2)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"num_envs": 0}, "num_envs"),
        ({"num_envs": 10**9}, "16,384"),
        ({"workers": 10**4}, "256"),
        ({"workers": "many"}, "workers"),
        ({"timeout": -1}, "timeout"),
        ({"compiled": True}, "no compiled form"),
    ],
)
def test_bad_arguments_state_the_limit(arguments, message):
    with pytest.raises(UsageError, match=message):
        make_vec_env(Clock, **arguments)


def test_a_batch_too_large_for_memory_is_refused_before_it_is_built():
    with pytest.raises(UsageError, match=r"GB.*Use at most"):
        make_vec_env(clock(observation_space=spaces.MultiBinary(10**9)), 10_000)


def test_masks_are_read_by_pettingzoos_convention():
    three, parts = spaces.Discrete(3), spaces.MultiDiscrete([2, 3])
    assert read_action_mask(three, np.zeros(2), {}) is None
    assert read_action_mask(three, {"action_mask": [0, 1, 0]}, {"action_mask": [1, 1, 1]}).tolist() == [
        0,
        1,
        0,
    ]
    assert read_action_mask(three, None, {"action_mask": [0, 0, 0]}).tolist() == [1, 0, 0]
    assert read_action_mask(parts, None, {"action_mask": ([0, 1], [0, 0, 0])}).tolist() == [0, 1, 1, 0, 0]
    assert read_action_mask(parts, None, {"action_mask": [0, 1, 1, 0, 1]}).tolist() == [0, 1, 1, 0, 1]
    for mask, message in [([1, 0], r"shape \(3,\)"), ([0, -np.inf, 0], "only 0 and 1")]:
        with pytest.raises(EnvError, match=message):
            read_action_mask(three, None, {"action_mask": mask})


def test_a_mask_that_starts_late_is_never_ignored(build):
    def from_step(first):
        return build(clock(inform=lambda env, _: {"action_mask": [1, 0, 0]} if env.t >= first else {}))

    assert idle_steps(from_step(1), 1)[0].current.action_mask["a"][0].tolist() == [1, 0, 0]
    with pytest.raises(EnvError, match="had none at the start"):
        idle_steps(from_step(3), 3)
