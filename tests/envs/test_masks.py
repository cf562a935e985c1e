"""Masks in every form that Gymnasium's `sample(mask=...)` takes."""

import numpy as np
import pytest
from gymnasium import spaces
from hypothesis import given, settings
from hypothesis import strategies as st

from marl_runtime import load_policy, make_vec_env, train
from marl_runtime.envs.masks import convert_mask, mask_parts
from marl_runtime.envs.sampling import random_actions
from marl_runtime.envs.trees import leaf_spaces, leaves
from marl_runtime.errors import EnvError
from tests.envs.playing import random_steps
from tests.envs.toys import NUMBER, Clock, clock


def numbers(size, most=1):
    return st.lists(st.integers(0, most), min_size=size, max_size=size).map(np.int8)


def multi_discrete(masks):
    return spaces.MultiDiscrete([len(mask) for mask in masks]), tuple(masks)


def in_dict(pairs):
    named = list(zip("zyx", pairs, strict=False))
    return spaces.Dict([(key, space) for key, (space, _) in named]), {key: m for key, (_, m) in named[::-1]}


CHOICES = st.integers(1, 3).flatmap(numbers)
SPACES_WITH_MASKS = st.recursive(
    st.one_of(
        CHOICES.map(lambda mask: (spaces.Discrete(len(mask), start=-1), mask)),
        st.lists(CHOICES, min_size=1, max_size=3).map(multi_discrete),
        st.lists(numbers(2), min_size=2, max_size=2).map(
            lambda m: (spaces.MultiDiscrete([[2], [2]]), tuple(zip(m)))
        ),
        numbers(4, most=2).map(lambda mask: (spaces.MultiBinary([2, 2]), mask.reshape(2, 2))),
        numbers(2, most=2).map(lambda mask: (spaces.MultiBinary(2), mask)),
        st.sampled_from([(NUMBER, None), (spaces.Discrete(2), None)]),
    ),
    lambda inner: st.lists(inner, min_size=1, max_size=3).flatmap(
        lambda pairs: st.sampled_from(
            [in_dict(pairs), (spaces.Tuple(space for space, _ in pairs), tuple(mask for _, mask in pairs))]
        )
    ),
    max_leaves=4,
)


def values_taken(space, batches):
    """For each choice of the space, the values that it has in a batch of its leaves."""
    return [
        set(values)
        for leaf, batch in zip(leaf_spaces(space), batches, strict=True)
        if not isinstance(leaf, spaces.Box)
        for values in np.reshape(batch, (len(batch), -1)).T.tolist()
    ]


@settings(max_examples=80, derandomize=True, deadline=None, database=None)
@given(SPACES_WITH_MASKS)
def test_random_actions_reach_just_what_gymnasium_samples(pair):
    space, given_mask = pair
    space.seed(0)
    theirs = zip(*(leaves(space, space.sample(mask=given_mask)) for _ in range(60)), strict=True)
    mask = convert_mask(given_mask, space)
    assert mask.shape == (sum(mask_parts(space)),)
    assert convert_mask(mask, space).tolist() == mask.tolist()
    ours = random_actions(space, 60, np.random.default_rng(0), np.tile(mask, (60, 1)))
    assert values_taken(space, leaves(space, ours)) == values_taken(space, list(theirs))


MOVE, FIRE = np.int8([0, 1, 1]), np.int8([1, 2, 0])
DISCRETE = spaces.Dict(move=spaces.Discrete(3), fire=spaces.MultiBinary(3))
MIXED = spaces.Tuple((spaces.Discrete(3), spaces.Box(-1, 1, (2,)), spaces.MultiBinary(3)))


class Strict(Clock):
    """Its space declares only the inner observation. It refuses any action that its mask forbids."""

    def __init__(self, mixed):
        super().__init__(action_space=MIXED if mixed else DISCRETE)
        self.mask = (MOVE, None, FIRE) if mixed else {"move": MOVE, "fire": FIRE}

    def observe(self, agent):
        return {"observation": super().observe(agent), "action_mask": self.mask}

    def step(self, actions):
        for action in actions.values():
            move, fire = (action["move"], action["fire"]) if isinstance(action, dict) else action[::2]
            assert move != 0 and fire[0] == 1 and fire[2] == 0, action
        return super().step(actions)


def test_choices_lie_side_by_side_and_the_inner_observation_is_kept(build):
    env = build(lambda: Strict(True))
    env.reset(seed=0)
    frame = random_steps(env, 1)[0].current
    assert frame.action_mask["a"].astype(int).tolist() == [[0, 1, 1, 0, 1, 1, 1, 1, 0]] * 2
    assert frame.obs["a"].tolist() == [[1]] * 2


@pytest.mark.parametrize(
    ("algo", "mixed", "own"),
    [
        ("mappo", True, {"rollout_length": 5}),
        ("maddpg", True, {"warmup_steps": 20}),
        ("masac", False, {"warmup_steps": 20}),
    ],
)
def test_no_forbidden_action_is_taken_in_training_or_by_a_loaded_policy(tmp_path, algo, mixed, own):
    options = {"num_envs": 4, "workers": 0, "threads": 1, "eval_episodes": 2, "hidden": [8], "quiet": True}
    train(Strict, env={"mixed": mixed}, algo=algo, steps=80, out=tmp_path / "run", **options, **own)
    env, team = Strict(mixed), load_policy(tmp_path / "run", greedy=False)
    obs, _ = env.reset()
    while env.agents:
        obs, *_ = env.step(team.act(obs))
    assert env.t == 5


@pytest.mark.parametrize(
    ("space", "mask", "message"),
    [
        (NUMBER, [1], "a Box takes no mask"),
        (MIXED, (MOVE, [1, 1], FIRE), r"a Box takes no mask.* at \[1\]"),
        (MIXED, MOVE, r"shape \(3,\), found shape \(\) at \[0\]"),
        (DISCRETE, {"move": MOVE}, "a dict with keys"),
        (DISCRETE, {"move": MOVE[:2], "fire": FIRE}, r"shape \(3,\), found shape \(2,\) at \['move'\]"),
        (DISCRETE, {"move": MOVE, "fire": [3, 0, 0]}, "2 for a free one, found 3"),
        (spaces.MultiDiscrete([2, 3]), [MOVE], r"2 masks, or one of shape \(5,\)"),
    ],
)
def test_a_mask_that_is_not_understood_is_an_error(space, mask, message):
    factory = clock(inform=lambda *_: {"action_mask": mask}, action_space=space)
    with (
        pytest.raises(EnvError, match=f"action mask of agent '[ab]': .*{message}"),
        make_vec_env(factory) as env,
    ):
        env.reset(seed=0)
