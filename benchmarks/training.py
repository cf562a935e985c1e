"""Env steps a second of whole training runs, through `marl train`, beside mpe2's bare loop and BenchMARL.

    python benchmarks/training.py [learners wide peers] [--seconds 4]

Each run is a process of its own, stopped by SIGTERM once it has trained for that long. Its rate is read
from its log, leaving out the start and the warm-up. BenchMARL comes with the `benchmark` extra.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from importlib.util import find_spec
from pathlib import Path

import psutil
from mpe2 import simple_spread_v4

from marl_runtime.learners.registry import ALGORITHMS, learns
from marl_runtime.runs.metrics import read_metrics

SPREAD, MAGENT = "mpe/simple_spread", "magent2.environments.battle_v4:parallel_env"
EQUAL_WORK = "num_envs=128 rollout_length=25 epochs=10 minibatches=1 log_interval=3200"
SUITES = {
    "learners": [(SPREAD, f"algo={name}") for name in ALGORITHMS if learns(name)],
    "peers": [(SPREAD, f"algo={name} {EQUAL_WORK}") for name in ("ippo", "mappo", "rmappo")],
    "wide": [
        (scenario, f"algo={algo} {settings}".strip())
        for scenario, settings in [
            ("mpe/simple_world_comm", ""),
            (SPREAD, "env.N=30"),
            (SPREAD, "env.N=30 share=false"),
            (SPREAD, "num_envs=1"),
            (SPREAD, "num_envs=4096"),
            (SPREAD, "env.max_cycles=500"),
            ("butterfly/cooperative_pong", ""),
            (MAGENT, ""),
        ]
        for algo in ("mappo", "rmaddpg")
    ],
}


def lines_after_first_update(run: Path) -> Iterator[dict]:
    """Only those that follow an update, so that the span between two holds whole rollouts."""
    latest = {}
    for line in read_metrics(run / "metrics.jsonl"):
        losses = {key: value for key, value in line.items() if key.startswith("train/")}
        if losses != latest:
            yield line
        latest = losses


def train_rate(scenario: str, settings: str, seconds: float) -> tuple[float, int]:
    """Steps a second, and the peak resident memory in bytes."""
    with tempfile.TemporaryDirectory() as folder:
        assignments = ["steps=1e9", "eval_episodes=0", "log_interval=400", *settings.split()]
        command = [sys.executable, "-m", "marl_runtime", "train", scenario, "--quiet", "--out", folder]
        command += [f"--set={assignment}" for assignment in assignments]
        lines, memory = [], 0
        with psutil.Popen(command, stderr=subprocess.PIPE, text=True) as process:
            while len(lines) < 3 or lines[-1]["seconds"] - lines[1]["seconds"] < seconds:
                if process.poll() is not None:
                    sys.exit(f"{scenario} {settings}: {process.stderr.read()}")
                memory = max(memory, process.memory_info().rss)
                time.sleep(seconds / 3)
                lines = list(lines_after_first_update(Path(folder)))
            process.terminate()
            process.communicate()
    return (lines[-1]["step"] - lines[1]["step"]) / (lines[-1]["seconds"] - lines[1]["seconds"]), memory


def bare_loop_rate(seconds: float) -> float:
    env, steps, began = simple_spread_v4.parallel_env(), 0, time.perf_counter()
    while time.perf_counter() - began < seconds:
        env.reset()
        while env.agents:
            env.step(dict.fromkeys(env.agents, 1))
            steps += 1
    return steps / (time.perf_counter() - began)


def benchmarl_rate(seconds: float) -> float:
    """MAPPO on VMAS's spread, with the work of `EQUAL_WORK`. It is timed after its second batch."""
    from benchmarl.algorithms import MappoConfig
    from benchmarl.environments import VmasTask
    from benchmarl.experiment import Experiment, ExperimentConfig
    from benchmarl.models import MlpConfig

    batch, times = 128 * 25, []
    config, model = ExperimentConfig.get_from_yaml(), MlpConfig.get_from_yaml()
    config.on_policy_n_envs_per_worker, config.on_policy_n_minibatch_iters = 128, 10
    config.on_policy_collected_frames_per_batch = config.on_policy_minibatch_size = batch
    config.max_n_frames, config.max_n_iters = None, 3 + round(3 * seconds)
    config.evaluation = config.render = config.create_json = config.prefer_continuous_actions = False
    config.loggers, model.num_cells = [], [64, 64]
    task = VmasTask.SIMPLE_SPREAD.get_from_yaml()
    task.config["max_steps"] = 25
    with tempfile.TemporaryDirectory() as config.save_folder:
        experiment = Experiment(task, MappoConfig.get_from_yaml(), model, 0, config)
        experiment._on_batch_collected = lambda data: times.append(time.perf_counter())
        experiment.run()
    return batch * (len(times) - 2) / (times[-1] - times[1])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("suites", nargs="*", default=list(SUITES))
    parser.add_argument("--seconds", type=float, default=4)
    arguments = parser.parse_args()
    print(
        f"{bare_loop_rate(arguments.seconds):>10,.0f} steps/s  mpe2's bare loop on spread, with no learning"
    )
    for suite in arguments.suites:
        for scenario, settings in SUITES[suite]:
            rate, memory = train_rate(scenario, settings, arguments.seconds)
            print(f"{rate:>10,.0f} steps/s  {memory / 2**20:>6,.0f} MiB  {scenario} {settings}", flush=True)
    if "peers" in arguments.suites and find_spec("benchmarl"):
        print(f"{benchmarl_rate(arguments.seconds):>10,.0f} steps/s  BenchMARL's MAPPO on VMAS")


if __name__ == "__main__":
    main()
