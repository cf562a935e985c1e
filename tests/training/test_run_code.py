"""A run keeps to the code that it was trained with."""

import csv
import pickle
import shutil
import tomllib
from functools import partial
from pathlib import Path

import pytest
from typer.testing import CliRunner

from marl_runtime import Callback, load_policy, resume, train
from marl_runtime.cli.main import app
from marl_runtime.errors import UsageError
from marl_runtime.experiments.evaluating import evaluate_run
from marl_runtime.experiments.rendering import render_run
from marl_runtime.experiments.reports import write_report
from marl_runtime.experiments.sweeps import run_sweep
from marl_runtime.experiments.sweeps.grid import read_grid
from marl_runtime.experiments.sweeps.jobs import carry_out, plan_jobs
from marl_runtime.references.objects import outline
from tests.projects import own_imports, write  # noqa: F401
from tests.training.games import Game
from tests.training.runs import contents, lines_of

pytestmark = pytest.mark.usefixtures("own_imports")

MEAN = "eval/return/mean"
FILES = {
    "my_env.py": "from my_rules import PAY\nfrom tests.training.games import Game\n"
    "def make(render_mode=None): return Game(PAY, 1, render_mode)",
    "my_rules.py": "PAY = 1.0",
    "my_player.py": "def play(cue): return cue",
}
SETTINGS = {"steps": 8, "num_envs": 2, "workers": 0, "eval_episodes": 2, "algo": "scripted"}


def scripted(scenario="my_env.py:make", out="runs/one", **changes):
    return train(scenario, out=out, function="my_player.py:play", quiet=True, **SETTINGS | changes)


def marl(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(write(tmp_path / "project", FILES))
    return tmp_path / "project"


@pytest.mark.parametrize("workers", [0, 1])
def test_edits_during_a_run_do_not_reach_it(project, workers):
    class Editor(Callback):
        def on_start(self, run):
            write(project, {"my_rules.py": "PAY = 100.0", "my_player.py": "def half_typed("})
            (project / "my_env.py").unlink()

    assert scripted(workers=workers, callbacks=[Editor()]).evaluation[MEAN] == 1


@pytest.mark.parametrize("scenario", ["my_env.py:make", "my_env:make"])
def test_a_copy_of_a_project_uses_its_own_code(project, tmp_path, scenario, caplog):
    scripted(scenario)
    copy = shutil.copytree(project, tmp_path / "copy") / "runs/one"
    write(project, {"my_rules.py": "PAY = 7.0", "my_player.py": "def play(cue): return 0"})
    assert evaluate_run(copy).means[MEAN] == resume(copy, steps=16, quiet=True).evaluation[MEAN] == 1
    assert "Code has changed" not in caplog.text
    assert tomllib.loads((copy / "config.toml").read_text())["function"] == "../../my_player.py:play"


@pytest.mark.parametrize("scenario", ["my_env.py:make", "my_env:make"])
def test_a_run_that_is_moved_alone_finds_the_code_where_it_was(tmp_path, monkeypatch, scenario, caplog):
    moved = scripted(scenario).path.rename(tmp_path / "moved")
    monkeypatch.chdir(tmp_path)
    assert evaluate_run(moved).means[MEAN] == resume(moved, steps=16, quiet=True).evaluation[MEAN] == 1
    assert train(config=shutil.copy(moved / "config.toml", "again.toml"), quiet=True).evaluation[MEAN] == 1
    assert "Code has changed" not in caplog.text


@pytest.mark.parametrize("name", FILES)
def test_changed_code_stops_a_resume_and_is_named_by_an_evaluation(project, name, caplog):
    run = scripted()
    write(project, {name: FILES[name] + "\nPAY = 0.5"})
    before = contents(run)
    with pytest.raises(UsageError, match=f"{name}.*--accept-code-changes"):
        resume(run, steps=16)
    evaluate_run(run)
    assert name in caplog.text and contents(run) == before
    assert marl("resume", run.path, "--steps", 16, "--accept-code-changes").exit_code == 0
    assert resume(run, steps=24, quiet=True).steps == 24
    assert run.path.joinpath("run.json").read_text().count('"until_step": 8') == 1


def test_a_loaded_policy_says_when_its_own_code_has_changed(project, caplog):
    run = scripted()
    write(project, {"my_rules.py": "PAY = 2.0"})
    assert load_policy(run).act({"a": 2}) == {"a": 2} and "Code has changed" not in caplog.text
    write(project, {"my_player.py": "def play(cue): return 0"})
    assert load_policy(run).act({"a": 2}) == {"a": 0} and "my_player.py" in caplog.text


def test_the_scenario_can_be_given_anew(project, caplog):
    run = scripted().path
    (project / "my_env.py").rename(project / "renamed.py")
    assert "my_env.py" in marl("eval", run).stderr
    for command in ("eval", "render", "resume"):
        assert marl(command, run, "--set", "scenario=renamed.py:make").exit_code == 0
    assert render_run(run).exists() and "Code has changed" not in caplog.text
    assert evaluate_run(run, scenario=partial(Game, 3.0)).means[MEAN] == 3 and "renamed.py" in caplog.text


def test_a_sweep_that_is_run_again_refuses_changed_code(project):
    lines = ['scenario = "my_env.py:make"', 'algo = "random"', "steps = 8", "num_envs = 2", "[grid]"]
    write(project, {"sweep.toml": "\n".join([*lines, "seed = [0]"])})
    train("my_env.py:make", algo="random", steps=8, num_envs=2, out="out/seed=0", quiet=True)
    run_sweep("sweep.toml", "out", quiet=True)
    write(project, {"my_rules.py": "PAY = 2.0"})
    with pytest.raises(UsageError, match=r"my_rules.py.*--accept-code-changes"):
        run_sweep("sweep.toml", "out", quiet=True)
    assert run_sweep("sweep.toml", "out", quiet=True, accept_code_changes=True) == [project / "out/seed=0"]


def test_the_runs_of_a_sweep_get_the_code_as_it_was_when_the_sweep_began(project):
    lines = [
        'scenario = "my_env.py:make"',
        'algo = "scripted"',
        'function = "my_player.py:play"',
        "steps = 8",
    ]
    write(project, {"sweep.toml": "\n".join([*lines, "num_envs = 2", "[grid]", "seed = [0]"])})
    sent = pickle.dumps(plan_jobs(read_grid(project / "sweep.toml"), project / "out"))
    write(project, {"my_rules.py": "PAY = 2.0", "my_env.py": "def half_typed("})
    assert carry_out(*pickle.loads(sent)) and lines_of("out/seed=0")[-1][MEAN] == 1


def test_weights_can_be_used_without_the_function_of_a_scripted_agent(project):
    agents = {"b": {"algo": "scripted", "function": "my_player.py:play"}}
    run = train("my_env.py:make", steps=8, workers=0, agents=agents, quiet=True)
    (project / "my_player.py").unlink()
    assert (
        train("my_env.py:make", steps=8, init_from=run, source_agent="a", workers=0, quiet=True).steps == 20
    )


def test_seeds_of_one_lambda_form_one_group_and_other_lambdas_do_not_join_it():
    def scenario(pay, seed):
        return lambda: Game(pay + 0 * seed)

    for pay, seed in [(1.0, 0), (1.0, 1), (2.0, 0)]:
        scripted(scenario(pay, seed), f"runs/{pay}-{seed}", seed=seed)
    rows = csv.DictReader(write_report("runs").with_name("summary.csv").read_text().splitlines())
    assert {(row["seeds"], row["return/mean"]) for row in rows} == {("2", "1.0"), ("1", "2.0")}


def test_objects_are_told_apart_by_their_code_and_their_values():
    unlike = [lambda: Game(1), lambda: Game(2), lambda: Game(length=1), partial(Game, 1), partial(Game, 2)]
    assert len({outline(each).identity for each in unlike}) == len(unlike)
    assert outline(lambda: Game(1)) == outline(unlike[0])


def test_a_resume_refuses_an_edited_lambda():
    run = scripted(lambda: Game(1.0))
    assert resume(run, scenario=lambda: Game(1.0), steps=16, quiet=True).steps == 16
    with pytest.raises(UsageError, match="was trained: the scenario"):
        resume(run, scenario=lambda: Game(-1.0), steps=24)


def test_a_config_file_may_stand_in_the_place_of_the_scenario(project):
    write(project, {"configs/a.toml": 'scenario = "../my_env.py:make"\nalgo = "random"\nsteps = 8'})
    assert marl("train", "configs/a.toml", "--out", "out", "--set", "workers=0").exit_code == 0
    assert train(Path("out/config.toml"), workers=0, quiet=True).steps == 20
    assert "two configs" in marl("train", "configs/a.toml", "--config", "out/config.toml").stderr
