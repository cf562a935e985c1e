"""State that outlasts an episode is restored where it is declared, and named where it is not."""

from collections import Counter, OrderedDict, defaultdict, deque

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import settings as hypothesis_settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from marl_runtime import resume
from marl_runtime.envs.vector.carried.packing import pack, unpack
from marl_runtime.envs.wrappers import TransformReward, VectorWrapper
from marl_runtime.errors import UsageError
from marl_runtime.runs.tensor_files import read_tensors, write_tensors
from tests.envs.curricula import (
    Centring,
    Counting,
    Fading,
    Hidden,
    InClass,
    Nested,
    SavedCounting,
    SavedCurriculum,
    SavedFading,
    Saves,
    Stateless,
    WithScenario,
    counting_function,
    with_saved_state,
)
from tests.envs.playing import idle_steps, random_steps, record
from tests.envs.toys import Clock
from tests.training.runs import ON_POLICY, learned_by, lines_of, short_run
from tests.training.test_resume import stopped_run


@pytest.mark.parametrize(("steps", "workers"), [(0, 0), (1, 0), (17, 2), (30, 0)])
def test_every_layer_goes_on_exactly_however_often_it_is_restored(build, caplog, steps, workers):
    first, second, third = (
        with_saved_state(build(lambda: SavedCounting(SavedCurriculum()), 10, workers=n))
        for n in (0, workers, 0)
    )
    first.reset(seed=1)
    random_steps(first, steps)
    assert second.restore(first.snapshot()) and third.restore(second.snapshot())
    assert np.array_equal(third.frame.obs["a"], first.frame.obs["a"])
    assert record(random_steps(third, 12)) == record(random_steps(first, 12))
    assert third.get_attr("rounds") == first.get_attr("rounds")
    assert first.carries_state and not caplog.text


@pytest.mark.parametrize("steps_after", [0, 1])
def test_a_change_from_outside_is_made_again_at_its_own_step(build, steps_after):
    first, second = build(SavedCurriculum, 1), build(SavedCurriculum, 1)
    first.reset(seed=0)
    first.call("set_resets", 100)
    random_steps(first, steps_after)
    assert second.restore(first.snapshot())
    assert second.get_attr("resets") == first.get_attr("resets") == [100]


@pytest.mark.parametrize(
    ("factory", "wrap", "named"),
    [
        (Clock, None, "Clock.resets"),
        (Nested, None, "Nested.teacher"),
        (InClass, None, "InClass.steps"),
        (Hidden, None, "pay otherwise"),
        (lambda: Counting(SavedCurriculum()), None, "starts over: Counting.rounds. "),
        (lambda: WithScenario(Fading()), None, "Fading.scale"),
        (Stateless, lambda env: TransformReward(env, counting_function()), "TransformReward.function"),
        (Stateless, Centring, "Centring.mean"),
        (Stateless, lambda env: TransformReward(env, Fading()), "Fading.scale"),
    ],
)
def test_state_that_nobody_saves_is_named_even_before_it_has_any_effect(build, caplog, factory, wrap, named):
    first, second = ((wrap or VectorWrapper)(build(factory)) for _ in range(2))
    idle_steps(first, 20)
    assert second.restore(first.snapshot())
    assert named in caplog.text


@pytest.mark.parametrize("scenario", [Stateless, "mpe/simple_tag", "classic/connect_four"])
def test_an_env_that_carries_nothing_gets_no_warning(build, caplog, scenario):
    first, second, third = (build(scenario, compiled=False) for _ in range(3))
    first.reset(seed=0)
    random_steps(first, 75)
    assert second.restore(first.snapshot()) and third.restore(second.snapshot())
    assert not first.carries_state and not caplog.text


def test_state_that_was_saved_by_other_code_or_not_at_all_is_named(build, caplog):
    class Quiet(Saves, Stateless):
        saved = ()

    plain, saving = build(Stateless), build(Quiet)
    idle_steps(plain, 3)
    snapshot = plain.snapshot()
    assert saving.restore(snapshot)
    del snapshot["carried"], snapshot["previous"]  # As in format 1.
    assert saving.restore(snapshot)
    assert plain.restore(saving.snapshot())
    assert caplog.text.count("state_dict() holds") == 3


def test_half_a_pair_and_a_state_that_cannot_be_saved_are_reported_at_the_start(build, caplog):
    build(type("Half", (Clock,), {"state_dict": Saves.state_dict}))
    assert "Half has no load_state_dict()" in caplog.text
    env = build(SavedCurriculum)
    env.call("set_resets", [defaultdict(int)])
    with pytest.raises(
        UsageError, match=r"env 0: SavedCurriculum.state_dict\(\)\['resets'\]\[0\] is defaultdict"
    ):
        env.reset(seed=0)


def test_a_scenario_class_saves_its_own_state(build):
    first, second = (build(lambda: WithScenario(SavedFading()), 1) for _ in range(2))
    idle_steps(first, 22)
    assert second.restore(first.snapshot())
    assert second.get_attr("reset_callback")[0].__self__.scale == pytest.approx(0.99**5)


def test_the_state_may_read_what_the_first_reset_sets(build):
    env = build(type("Late", (Saves, Clock), {"saved": ("t",)}))
    idle_steps(env, 2)
    assert env.restore(env.snapshot())


KEYS = st.none() | st.booleans() | st.integers() | st.text(max_size=3) | st.binary(max_size=3)
DTYPES = st.sampled_from(["?", "u1", "i8", "f4", "c8"]).map(np.dtype)
VALUES = st.recursive(
    KEYS
    | st.floats()
    | DTYPES.flatmap(arrays.from_dtype)
    | arrays.arrays(DTYPES, st.sampled_from([(), 0, (2, 2)])),
    lambda inner: st.one_of(
        *(st.lists(inner, max_size=3).map(kind) for kind in (list, tuple, lambda items: deque(items, 5))),
        *(
            st.dictionaries(KEYS | st.tuples(KEYS), inner, max_size=3).map(kind)
            for kind in (dict, OrderedDict)
        ),
    ),
    max_leaves=8,
)


@hypothesis_settings(max_examples=40)
@given(VALUES)
def test_a_state_comes_back_from_a_checkpoint_as_it_was(tmp_path_factory, value):
    rng = np.random.default_rng(0).bit_generator.state
    value = [value, rng, {3}, Counter("aab"), np.str_("a"), torch.ones(2), {"numpy array": 1}]
    write_tensors(path := tmp_path_factory.getbasetemp() / "state.pt", {"env": pack(value, "state")})
    assert repr(unpack(read_tensors(path, dict)[0]["env"])) == repr(value)


def test_a_resumed_run_keeps_its_curriculum_in_training_and_in_evaluation(tmp_path, caplog):
    settings = ON_POLICY | {"wrapper": with_saved_state, "log_interval": 4, "eval_interval": 100}
    whole = short_run(tmp_path / "whole", SavedCurriculum, **settings)
    resumed = resume(stopped_run(tmp_path / "stopped", SavedCurriculum, **settings), quiet=True)
    assert (learned_by(resumed), lines_of(resumed)) == (learned_by(whole), lines_of(whole))
    assert not caplog.text
