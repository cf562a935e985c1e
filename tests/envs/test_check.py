"""The checker finds what is planted, and nothing in sound envs."""

from functools import partial

import numpy as np
import pytest
import typer
from gymnasium import spaces
from typer.testing import CliRunner

from marl_runtime import make_vec_env
from marl_runtime.cli.check import check
from marl_runtime.envs.checker import check_env
from marl_runtime.errors import UsageError
from tests.envs.toys import Clock, clock


def run(*arguments):
    app = typer.Typer()
    app.command()(check)
    return CliRunner().invoke(app, [*arguments, "--steps", "60"], catch_exceptions=False)


def overstepping():
    return Clock(lives={"[bold]x[/]": [(0, None)]}, observation_space=spaces.Box(0, 3, (1,)))


@pytest.mark.parametrize(
    ("factory", "level", "words"),
    [
        (overstepping, "error", "observation[0] was 4, outside [0, 3]"),
        (clock(observe=lambda *_: np.random.default_rng().random(1)), "error", "Seeding does not repeat"),
        (clock(observe=lambda env, _: [env.resets + env.t]), "warning", "depends on the ones before"),
        (clock(observe=lambda *_: [1]), "warning", "never change for a, b"),
        (clock(lives={"a": [(0, 4)]}), "warning", "terminated at exactly step 4"),
        (clock(state=lambda env: np.array([1 / (env.t - 3)])), "warning", "ZeroDivisionError"),
        (clock(observe=lambda *_: [1, 2]), "error", "expected shape (1,), found shape (2,)"),
        (clock(pay=lambda *_: 0), "note", "Every reward was 0"),
        (clock(lives={"a": [(0, 2)], "b": [(0, None)]}), "note", "looks like a common reward"),
        (clock(limit=999), "note", "No episode ended"),
        (clock(lives={"a": [(0, None)], "b": []}), "note", "Never alive in 30 steps: b"),
    ],
)
def test_each_fault_gives_its_own_finding(factory, level, words):
    report = check_env(partial(make_vec_env, factory), steps=30)
    [finding] = report.findings
    assert finding.level == level and words in finding.problem
    assert report.works == (level != "error")


@pytest.mark.parametrize("scenario", ["scenarios/minefield.py:make", "scenarios/nim.py:make", "tictactoe"])
def test_sound_envs_have_no_findings(scenario):
    assert check_env(partial(make_vec_env, scenario), steps=100).findings == []


def test_the_command_prints_agents_speed_and_algorithms():
    result = run("scenarios/minefield.py:make", "--set", "env.rovers=3")
    assert result.exit_code == 0
    for words in ("4 agents", "rover_2", "Discrete(3)", "steps a second", "qmix", "No problems found"):
        assert words in result.output
    assert "mappo, ippo, happo, hatrpo, mat_dec, iddpg, isac, iql (" in run("scenarios/nim.py:make").output


def test_a_common_reward_is_not_suspected_if_declared_or_if_agents_are_paid_apart():
    lives = {"a": [(0, 2)], "b": [(0, None)]}
    declared = type("Declared", (Clock,), {"metadata": {"common_reward": True}})
    for factory in (partial(declared, lives), clock(pay=lambda _, agent: ord(agent), lives=lives)):
        assert check_env(partial(make_vec_env, factory), steps=30).findings == []


def test_the_command_fails_on_an_error_and_keeps_names_as_text():
    result = run(f"{__file__}:overstepping")
    assert result.exit_code == 1
    assert result.output.count("[bold]x[/]") == 2 and "Fix: Widen" in result.output
    with pytest.raises(UsageError, match="found 'lr'"):
        run("tictactoe", "--set", "lr=1")
