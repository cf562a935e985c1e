"""Env options come back as they were given."""

import enum
import tomllib
from collections import OrderedDict
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from marl_runtime import resume, train
from marl_runtime.config.files import config_text, with_options_read
from marl_runtime.config.layers import make_config
from marl_runtime.config.overrides import parse_assignments
from marl_runtime.errors import UsageError
from marl_runtime.experiments.evaluating import evaluate_run
from marl_runtime.experiments.sweeps.grid import read_grid
from tests.training.games import Game

ATOMS = st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=4) | st.just("None")
KEYS = st.sampled_from(["python", "a", "b", 1, (1, 2)])
VALUES = st.recursive(
    ATOMS,
    lambda inner: (
        st.lists(inner, max_size=3) | st.tuples(inner, inner) | st.dictionaries(KEYS, inner, max_size=3)
    ),
    max_leaves=6,
)
SHORT = {"algo": "random", "steps": 8, "num_envs": 2, "workers": 0, "quiet": True}


class Goal(Game):
    def __init__(self, goal, stock=None):
        super().__init__()
        self.goal = goal
        if stock:
            stock.pop()

    def rewards(self, actions):
        return dict.fromkeys(actions, float(self.goal == (1, 2)))


@given(st.sampled_from(["x", "python"]), VALUES)
def test_an_option_is_read_back_as_the_run_began_with_it(key, value):
    began = make_config({"scenario": "s", "env": {key: value}}).run.env
    read = with_options_read(tomllib.loads(config_text({"scenario": "s", "env": began})))
    assert repr(make_config(read).run.env) == repr(began)


def test_a_tuple_is_still_one_after_a_resume(tmp_path):
    run = train(Goal, out=tmp_path, env={"goal": (1, np.int64(2))}, **SHORT)
    assert resume(run, steps=16, quiet=True).evaluation["eval/return/a"] == 1
    assert evaluate_run(run).means["eval/return/a"] == 1


def test_an_env_that_changes_its_options_does_not_change_the_runs(tmp_path):
    train(Goal, out=tmp_path, env={"goal": 0, "stock": [1, 2]}, **SHORT)
    assert tomllib.loads((tmp_path / "config.toml").read_text())["env"]["stock"] == [1, 2]


@pytest.mark.parametrize(
    "value", [np.zeros(2), Path("x"), [enum.IntEnum("Side", "LEFT").LEFT], OrderedDict(a=1)]
)
def test_what_cannot_come_back_is_refused_at_the_start(tmp_path, value):
    with pytest.raises(UsageError, match=r"'goal' is a .* cannot record"):
        train(Goal, out=tmp_path / "run", env={"goal": value}, **SHORT)
    assert not (tmp_path / "run").exists()


def test_a_sweep_can_vary_a_tuple(tmp_path):
    lines = ['scenario = "s"', "[grid]", 'env.goal = [{ python = "(1, 2)" }, { python = "(3, 4)" }]']
    (tmp_path / "sweep.toml").write_text("\n".join(lines))
    points = read_grid(tmp_path / "sweep.toml").points
    assert {name: x.run.env["goal"] for name, x in points.items()} == {
        "env.goal=1x2": (1, 2),
        "env.goal=3x4": (3, 4),
    }


@pytest.mark.parametrize(
    ("text", "value"),
    [
        *[
            ("(1,2)", (1, 2)),
            ("[True,False]", [True, False]),
            ("(true, None)", (True, None)),
            ("fAlse", False),
        ],
        *[
            ("{1: (0, inf)}", {1: (0, np.inf)}),
            ("5.", 5.0),
            ("1.000", 1.0),
            ('"no"', "no"),
            ("north", "north"),
        ],
    ],
)
def test_an_option_is_read_as_it_was_meant(text, value):
    assert repr(parse_assignments([f"env.x={text}"])["env"]["x"]) == repr(value)


@pytest.mark.parametrize("text", ["no", "Off", "yes", "1,2", "1,000", "(1,2", "[a,b]", "007", "[open('x')]"])
def test_what_would_only_pass_for_true_is_refused(text):
    with pytest.raises(UsageError, match=r"For the text, write env.x="):
        parse_assignments([f"env.x={text}"])


@pytest.mark.parametrize(
    ("text", "steps"), [("1M", 10**6), ("100k", 10**5), ("2.5m", 2_500_000), ("2e3", 2000)]
)
def test_steps_as_people_type_them(text, steps):
    for layer in ({"steps": text}, parse_assignments([f"steps={text}"])):
        assert make_config({"scenario": "s"}, layer).run.steps == steps


def test_a_thousand_written_with_a_point_is_not_taken_for_one():
    for layer in ({"steps": "1.000"}, parse_assignments(["steps=1.000"])):
        with pytest.raises(UsageError, match=r"steps = '1.000'"):
            make_config({"scenario": "s"}, layer)
