"""The folders in format_1/ were written by version 0.1.0. expected.json has its scores at seed 5."""

import json
import shutil
import tomllib
from pathlib import Path

import pytest

from marl_runtime import resume, train
from marl_runtime.config.files import read_config
from marl_runtime.errors import RunError
from marl_runtime.experiments.evaluating import evaluate_run
from marl_runtime.experiments.exporting import export_run
from marl_runtime.experiments.reports import write_report
from marl_runtime.runs.folder import RunFolder
from marl_runtime.runs.migrations import format_1, learning
from marl_runtime.runs.saved_team import load_team
from tests.training.runs import learned_by, lines_of

OLD = Path(__file__).parent / "format_1"
EXPECTED = json.loads((OLD / "expected.json").read_text())
NAMES = ["mappo", "rmaddpg-stopped", "tictactoe"]


@pytest.fixture
def old(tmp_path):
    return shutil.copytree(OLD, tmp_path / "old")


@pytest.mark.parametrize("name", NAMES)
def test_an_old_run_scores_what_it_did(name):
    assert evaluate_run(OLD / name, episodes=20, seed=5).means["eval/return/mean"] == pytest.approx(
        EXPECTED[name]
    )


@pytest.mark.parametrize(("name", "steps"), list(zip(NAMES, [4200, 1800, 1200], strict=True)))
def test_an_old_run_resumes_and_is_then_of_the_present_format(old, name, steps):
    before = lines_of(old / name)
    result = resume(old / name, steps=steps, quiet=True)
    assert result.steps == steps and lines_of(result)[: len(before)] == before
    assert evaluate_run(result).means == result.evaluation and result.greedy
    assert {document["format"] for document in RunFolder(result).written_documents()} == {2}
    assert resume(result, steps=steps + 8, quiet=True).steps == steps + 8


@pytest.mark.parametrize("name", ["mappo", "tictactoe"])
def test_a_new_run_on_default_settings_starts_from_an_old_one(tmp_path, name):
    named = {
        key: x for key, x in read_config(OLD / name / "config.toml").items() if key in ("scenario", "algo")
    }
    run = train(**named, init_from=OLD / name, steps=20, eval_actions="greedy", out=tmp_path, quiet=True)
    assert evaluate_run(run, episodes=20, seed=5).means["eval/return/mean"] == pytest.approx(EXPECTED[name])


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    run = shutil.copytree(OLD / "tictactoe", tmp_path_factory.mktemp("unbroken") / "run")
    return learned_by(resume(run, steps=1100, quiet=True))


@pytest.mark.parametrize("kept", ["config.toml", "run.json", "policies/last.pt", "checkpoints"])
def test_a_resume_that_was_killed_half_way_leaves_a_folder_that_works(old, unbroken, kept):
    run = resume(old / "tictactoe", quiet=True)
    (shutil.rmtree if kept == "checkpoints" else Path.unlink)(run.path / kept)
    (shutil.copytree if kept == "checkpoints" else shutil.copy)(OLD / "tictactoe" / kept, run.path / kept)
    assert evaluate_run(run).means == run.evaluation
    assert learned_by(resume(run, steps=1100, quiet=True)) == unbroken


def test_old_runs_are_reported_and_exported(old):
    page = write_report(old).read_text()
    assert all(algo in page for algo in ("mappo", "rmaddpg", "rippo"))
    assert set(export_run(old / "tictactoe")) == {"player_1", "player_2"}


def test_an_old_config_is_known_wherever_it_lies_and_a_written_one_is_left_alone(tmp_path):
    (tmp_path / "mine.toml").write_text('scenario = "mpe/simple"\nalgo = "mappo"')
    assert read_config(tmp_path / "mine.toml").keys() == {"scenario", "algo"}
    copy = shutil.copy(OLD / "mappo/config.toml", tmp_path / "copy.toml")
    run = train(config=copy, steps=100, out=tmp_path / "run", quiet=True)
    assert [m.settings for m in load_team(run).groups] == [
        m.settings for m in load_team(OLD / "mappo").groups
    ]


def test_each_agent_of_an_old_config_is_migrated_with_all_its_settings(monkeypatch):
    monkeypatch.setattr(learning, "agent_settings", lambda x, _: x | {"new": 1, "of": (x["algo"], x["lr"])})
    document = tomllib.loads('seed = 3\nlr = 1\n[agents.a]\nalgo = "mappo"\n[agents.b]\nalgo = "iql"')
    agents = {"a": {"algo": "mappo", "of": ("mappo", 1)}, "b": {"algo": "iql", "of": ("iql", 1)}}
    assert format_1.config(document) == {
        "seed": 3,
        "eval_actions": "greedy",
        "lr": 1,
        "new": 1,
        "agents": agents,
    }


def test_a_config_of_a_later_format_is_refused(tmp_path):
    (tmp_path / "config.toml").write_text("format = 3")
    with pytest.raises(RunError, match="Upgrade marl-runtime"):
        read_config(tmp_path / "config.toml")
