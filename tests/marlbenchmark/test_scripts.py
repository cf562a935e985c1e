"""The files in train/, run from a shell in another directory."""

import os
import shutil
import subprocess
import sys
from dataclasses import replace

import pytest

from tests.marlbenchmark.commands import ROOT, TINY_ON, plan_of, script

SWEEPS = sorted((ROOT / "train").glob("train_mpe_*.sh"))


@pytest.fixture
def scripts(tmp_path):
    return shutil.copytree(ROOT / "train", tmp_path / "my tools", ignore=shutil.ignore_patterns("results"))


def shell(command, cwd, **variables):
    return subprocess.run(
        command, cwd=cwd, env=os.environ | variables, capture_output=True, text=True, timeout=300
    )


def fake_python(folder, last_line=""):
    """An interpreter that prints its arguments."""
    path = folder / "python"
    path.write_text(f'#!/bin/sh\nshift\necho "$@"\n{last_line}\n')
    path.chmod(0o755)
    return str(path)


@pytest.mark.thorough
def test_a_sweep_writes_beside_the_script_and_logs_to_offline_wandb(scripts, tmp_path):
    tiny = TINY_ON.replace("--use_wandb", "--num_env_steps 20 --cuda").split()
    homes = {f"WANDB_{name}_DIR": str(tmp_path / "wandb") for name in ("CONFIG", "CACHE", "DATA")}
    done = shell([scripts / "train_mpe_comm.sh", *tiny], tmp_path, SEEDS="5", PYTHON=sys.executable, **homes)
    assert done.returncode == 0, done.stderr
    assert "seed 5" in done.stdout
    assert "without W&B" not in done.stderr
    run = scripts / "results/MPE/simple_speaker_listener/rmappo/check/run1"
    (logged,) = run.glob("wandb/offline-run-*/*.wandb")
    assert b"agent1/value_loss" in logged.read_bytes()


@pytest.mark.parametrize(
    ("name", "words", "status", "expected"),
    [
        ("train_mpe.py", "--algorithm_name qmix --help", 0, "--share_policy"),
        ("train_mpe.py", "--algorithm_name qmix --lr fast", 2, "Error: Argument --lr"),
        ("render_mpe.py", "--model_dir xxx", 2, "not a run folder"),
    ],
)
def test_help_and_flag_errors_come_before_torch(name, words, status, expected, tmp_path):
    done = shell([sys.executable, "-X", "importtime", ROOT / "train" / name, *words.split()], tmp_path)
    assert done.returncode == status
    assert expected in done.stdout + done.stderr
    assert "marlbenchmark.flags" in done.stderr
    assert "torch" not in done.stderr


@pytest.mark.parametrize("sweep", SWEEPS, ids=lambda path: path.stem)
def test_a_sweep_has_the_recipe_of_its_namesake(sweep, tmp_path, caplog):
    lines = shell([sweep], tmp_path, PYTHON=fake_python(tmp_path), SEEDS="").stdout.splitlines()
    plans = [plan_of(line) for line in lines]
    assert not caplog.messages
    assert [plan.run.seed for plan in plans] == [1, 2, 3]
    name = sweep.stem.removeprefix("train_mpe_")
    theirs = plan_of(script("mqmix" if name == "mvdn" else name))  # Their mqmix script runs mvdn.
    assert plans[0] == replace(theirs, run=theirs.run.model_copy(update={"threads": "auto"}))


def test_a_sweep_stops_with_the_status_of_a_failed_run(scripts, tmp_path):
    python = fake_python(tmp_path, '[ "$2" != 2 ] || exit 7')
    done = shell([scripts / "train_mpe_qmix.sh"], tmp_path, PYTHON=python, SEEDS="1 2 3")
    assert (done.returncode, len(done.stdout.splitlines())) == (7, 2)
    assert "seed 2" in done.stderr
