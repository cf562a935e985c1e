"""What the tests of local and of Slurm sweeps share."""

import subprocess
import sys
import time

import tomli_w

from marl_runtime.runs.metrics import read_metrics
from marl_runtime.runs.saved_team import load_team
from tests.experiments.toys import RELAY

SMALL = {
    "scenario": RELAY,
    "steps": 2000,
    "num_envs": 4,
    "hidden": [8],
    "eval_episodes": 4,
    "log_interval": 8,
}


def write_sweep(home, grid, **settings):
    """`home` is also the folder of the env's switches."""
    path = home / "sweep.toml"
    path.write_text(tomli_w.dumps(SMALL | {"env": {"switches": str(home)}, "grid": grid} | settings))
    return path


def start_sweep(*arguments):
    command = [sys.executable, "-m", "marl_runtime", "sweep", *map(str, arguments)]
    return subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, start_new_session=True
    )


def wait_until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.05)


def lines_logged(run):
    return len(read_metrics(run / "metrics.jsonl"))


def outcome(run):
    """Everything about a run but its timing."""
    lines = [line | {"seconds": None} for line in read_metrics(run / "metrics.jsonl")]
    weights = load_team(run).weights()
    return lines, {name: {key: x.tolist() for key, x in each.items()} for name, each in weights.items()}
