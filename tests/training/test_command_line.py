import signal
import subprocess
import sys
import time

from typer.testing import CliRunner

from marl_runtime.cli.errors import clean_arguments
from marl_runtime.cli.main import app
from tests.training.runs import SPEAKER_LISTENER, learned_by, lines_of


def marl(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)))


def test_train_prints_the_team_and_the_result_and_names_its_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    result = marl(
        "train", SPEAKER_LISTENER, "--algo", "IPPO", "--steps", "3e3", "--set", "agents.speaker_0.hidden=[2]"
    )
    assert result.exit_code == 0
    assert ["speaker_0", "ippo", "PPO", "1", "17"] in [
        line.split()[-5:] for line in result.output.splitlines()
    ]
    last = lines_of("runs/simple_speaker_listener-ippo-1")[-1]
    chosen, other = ("Greedy", "sampled") if last["eval/is_greedy"] else ("Sampled", "greedy")
    assert (
        f"{chosen} return over 1,000 episodes" in result.output and f"With {other} actions" in result.output
    )
    assert last["step"] == 3000


def test_a_dry_run_writes_nothing(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert "adversary_0, adversary_1" in marl("train", "mpe/simple_tag", "--dry-run").output
    assert not list(tmp_path.iterdir())


def test_a_mistake_is_one_line_and_a_failing_exit(tmp_path):
    for arguments in (["train", SPEAKER_LISTENER, "--algo", "mapo"], ["train"], ["resume", tmp_path]):
        result = marl(*arguments)
        assert result.exit_code == 2
        assert result.output.startswith("Error: ")
        assert result.output.count("\n") == 1


def test_carriage_returns_from_a_script_are_dropped():
    assert clean_arguments(["--steps", "5\r\r", "--quiet\r", "\r", ""]) == ["--steps", "5", "--quiet", ""]


def test_help_imports_nothing_heavy():
    code = "import sys, marl_runtime.cli.main; print(*{'torch', 'numpy', 'pydantic'} & set(sys.modules))"
    assert (
        subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
        == "\n"
    )


def test_new_processes_go_on_exactly_after_a_kill_and_after_sigterm(tmp_path):
    config, run = tmp_path / "mixed.toml", tmp_path / "run"
    config.write_text(
        f'scenario = "{SPEAKER_LISTENER}"\nsteps = 1200\nnum_envs = 4\nhidden = [8]\neval_episodes = 4\n'
        '[agents.speaker_0]\nalgo = "rmaddpg"\nbatch_size = 50\nwarmup_steps = 100\n'
        "[agents.listener_0]\nrollout_length = 30\n"
    )
    assert marl("train", "--config", config, "--out", tmp_path / "whole").exit_code == 0
    launches = ["train", "--config", config, "--out", run, "--set", "checkpoint_seconds=0"], ["resume", run]
    for arguments, lines, number, code in zip(
        launches, (40, 60), (signal.SIGKILL, signal.SIGTERM), (-9, 143), strict=True
    ):
        with subprocess.Popen([sys.executable, "-m", "marl_runtime", *arguments, "--quiet"]) as process:
            while process.poll() is None and len(lines_of(run)) < lines:
                time.sleep(0.02)
            process.send_signal(number)
        assert process.returncode == code
    assert marl("resume", run, "--set", "checkpoint_seconds=30").exit_code == 0
    assert (learned_by(run), lines_of(run)) == (learned_by(tmp_path / "whole"), lines_of(tmp_path / "whole"))


def test_an_option_and_a_set_that_disagree_are_refused():
    arguments = "train", SPEAKER_LISTENER, "--dry-run", "--set", "algo=ippo", "--algo"
    assert marl(*arguments, "IPPO").exit_code == 0
    result = marl(*arguments, "maddpg")
    assert result.exit_code == 2
    assert "algo is given twice" in result.output
