"""`train_mpe` finds a fork, reads the command line as the fork does, and runs the fork's env."""

import json
import shutil
import sys

import pytest

from marl_runtime.cli.marlbenchmark import render, stock_files
from marl_runtime.cli.marlbenchmark.fork_flags import read_flags_with_fork
from marl_runtime.cli.marlbenchmark.layers import build_config
from marl_runtime.cli.marlbenchmark.train import main
from marl_runtime.config.plan import make_plan
from marl_runtime.experiments.evaluating import evaluate_run
from tests.forks import copy_fork, edit, forks_forgotten  # noqa: F401
from tests.marlbenchmark.commands import TINY_ON, summary, train

RELAY = "--algorithm_name mappo --scenario_name relay"
SPREAD = "--algorithm_name mappo --scenario_name simple_spread"


@pytest.fixture
def fork(tmp_path, monkeypatch):
    """A fork's package. The working directory is its scripts/, as for its launch scripts."""
    package = copy_fork(tmp_path / "checkout")
    monkeypatch.chdir(package / "scripts")
    return package


def config_of(line, fork_option=None, **assignments):
    return build_config(read_flags_with_fork(line.split(), fork_option), {}, assignments, False)


def scenario_in(package, name):
    return f"{package}/envs/mpe/scenarios/{name}.py:Scenario"


def test_the_fork_is_found_from_the_directory_by_import_or_by_option(fork, tmp_path, monkeypatch):
    for folder in (fork / "scripts/train", fork.parent):
        monkeypatch.chdir(folder)
        assert config_of(RELAY).run.scenario == scenario_in(fork, "relay")
    monkeypatch.chdir(tmp_path)
    assert config_of(RELAY, "checkout").run.scenario == scenario_in(fork, "relay")
    other = copy_fork(tmp_path / "other", "offpolicy")
    sys.path.insert(0, str(other.parent))
    assert config_of("--algorithm_name qmix").run.scenario == scenario_in(other, "simple_spread")
    assert config_of(SPREAD, "none").run.scenario == "mpe_original/simple_spread"


def test_of_two_packages_the_one_with_the_scenario_and_then_the_family_is_taken(fork, monkeypatch):
    other = copy_fork(fork.parent, "offpolicy")
    (other / "envs/mpe/scenarios/relay.py").unlink()
    monkeypatch.chdir(fork.parent)
    for algorithm, name, package in [
        ("mappo", "simple_spread", fork),
        ("vdn", "simple_spread", other),
        ("vdn", "relay", fork),
    ]:
        line = f"--algorithm_name {algorithm} --scenario_name {name}"
        assert config_of(line).run.scenario == scenario_in(package, name)


def test_a_fork_or_a_scenario_that_is_not_there_is_refused(fork, refusal):
    assert "Did you mean 'relay'" in refusal(main, "--algorithm_name mappo --scenario_name rellay")
    assert "--fork DIR" in refusal(main, f"{RELAY} --fork none")
    assert "not a checkout" in refusal(main, RELAY, "--fork", fork.parents[1])
    assert "invalid int value" in refusal(main, f"{RELAY} --words many")


def test_the_env_gets_the_flags_that_it_reads_and_no_others(fork, caplog):
    config = config_of(f"{RELAY} --episode_length 7 --win 0.5 --words 5 --seed 3 --curiosity 1")
    assert config.run.env == {"episode_length": 7, "wind": 0.5, "words": 5, "goal": 2.5}
    (warning,) = caplog.messages
    assert warning.startswith("--curiosity has no effect")
    assert config_of(f"{RELAY} --words 5", env={"words": 4}).run.env["words"] == 4


def test_a_flag_that_the_scenario_needs_reaches_it_though_no_parser_declares_it(fork, caplog):
    shutil.rmtree(fork / "scripts/train")
    (fork / "config.py").unlink()
    (fork / "envs/mpe/MPE_env.py").unlink()
    for name in ("relay", scenario_in(fork, "relay")):
        line = f"--algorithm_name mappo --scenario_name {name} --words 4 --goal=-1 --wind 0.5"
        assert config_of(line).run.env == {"episode_length": 200, "words": 4, "goal": -1, "wind": 0.5}
    assert not caplog.messages


def test_defaults_that_the_fork_has_changed_hold(fork, capsys):
    edit(fork / "config.py", "default=200", "default=6")
    edit(fork / "config.py", "10e6", "1.92e3")
    edit(fork / "config.py", '"store_false", default=True', '"store_true", default=False')
    for switch, activation in [("", "tanh"), ("--use_ReLU", "relu")]:
        config = config_of(f"{RELAY} {switch}")
        assert (config.run.env["episode_length"], config.run.steps) == (6, 1920)
        assert make_plan(config).agents["agent_0"].activation == activation
    assert "The fork's own defaults: episode_length=6" in capsys.readouterr().out


def test_the_compiled_scenario_stands_in_only_for_the_published_code(fork, monkeypatch, capsys):
    mpe, names = fork / "envs/mpe", ("core.py", "scenarios/simple_spread.py", "scenarios/simple_reference.py")
    monkeypatch.setattr(
        stock_files, "PUBLISHED", [{name: stock_files.fingerprint(mpe / name) for name in names}]
    )
    (mpe / names[2]).write_text("another = 'scenario'")
    text = (mpe / "core.py").read_bytes()
    (mpe / "core.py").write_bytes(b"# A comment.\r\n" + text.replace(b"    ", b"\t").replace(b"\n", b"\r\n"))
    assert config_of(SPREAD).run.scenario == "mpe_original/simple_spread"
    assert "is as it was published" in capsys.readouterr().out
    for name, old, new in [
        (names[1], "-abs(", "(agent.state.p_pos[0] == 0) - abs("),
        (names[0], "0.25", "0.3"),
    ]:
        edit(mpe / name, old, new)
        assert config_of(SPREAD).run.scenario == scenario_in(fork, "simple_spread")
        assert f"the fork's own env, since it has edits in {name}" in capsys.readouterr().out


def test_a_length_that_the_world_ignores_is_pointed_out(fork, caplog):
    edit(fork / "envs/mpe/scenarios/simple_spread.py", "world.world_length = args.episode_length", "pass")
    config_of(f"{SPREAD} --episode_length 50")
    assert "Episodes last 25 steps, as in the fork" in caplog.text


def test_a_run_on_a_fork_is_evaluated_rendered_and_resumed_from_elsewhere(
    fork, tmp_path, monkeypatch, capsys
):
    run = train(f"{RELAY} {TINY_ON} --wind 0.5 --num_env_steps 20", fork / "scripts/results")
    assert run.parts[-4:] == ("relay", "mappo", "check", "run1")
    assert json.loads((run / "flags.json").read_text())["wind"] == 0.5
    assert "agent0/individual_rewards" in summary(run)

    monkeypatch.chdir(tmp_path)
    edit(fork / "config.py", "default=0.0", "default=9.0")
    main(["--resume", str(run), "--set", "steps=40"])
    assert summary(run)["agent0/average_episode_rewards"][-1][0] == 40
    assert evaluate_run(run, episodes=2)
    render.main([*RELAY.split(), "--model_dir", str(run), "--render_episodes", "1"], tmp_path / "films")
    assert len(list((tmp_path / "films").rglob("render.gif"))) == 1
