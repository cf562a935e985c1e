"""Kills runs at random moments, resumes them, and compares them with runs that were left alone.

    python -m benchmarks.resume [--kills 20]

Then it measures the share of a run that checkpoints take, with a full replay buffer.
"""

import argparse
import multiprocessing
import random
import sys
import tempfile
import time
from pathlib import Path

from marl_runtime import Callback, resume, train
from marl_runtime.training.run import Run
from tests.training.runs import learned_by, lines_of

ON_POLICY = {"algo": "rmappo", "rollout_length": 30}
OFF_POLICY = {"algo": "rmaddpg", "batch_size": 100, "buffer_size": 3000, "prioritized": True}
TEAMS = {
    "on-policy": ON_POLICY,
    "off-policy": OFF_POLICY,
    "mixed": {"agents": {"speaker_0": OFF_POLICY, "listener_0": ON_POLICY}},
}
ENVS = {
    "compiled": {"steps": 16_000},
    "mpe2 on 2 workers": {"compiled": False, "workers": 2, "steps": 12_000},
}
COMMON = {"scenario": "mpe/simple_speaker_listener", "num_envs": 8, "eval_episodes": 8, "quiet": True}


class Announcer(Callback):
    def __init__(self) -> None:
        self.event = multiprocessing.get_context("fork").Event()

    def on_start(self, run: Run) -> None:
        self.event.set()


def survives(settings: dict, kills: int, folder: Path, rng: random.Random) -> bool:
    whole, run = train(out=folder / "whole", **COMMON | settings), folder / "killed"
    landed = in_a_save = 0
    for life in range(kills):
        # Every other life saves at each step, so that its kill is likely to land in a save.
        options = {"callbacks": [announcer := Announcer()], "checkpoint_seconds": 0.01 * (life % 2)}
        call = (resume, {"run": run, "quiet": True}) if life else (train, {"out": run} | COMMON | settings)
        process = multiprocessing.get_context("fork").Process(target=call[0], kwargs=call[1] | options)
        process.start()
        announcer.event.wait(60)
        time.sleep(rng.uniform(0, 2 * whole.seconds / kills))
        process.kill()
        process.join()
        landed += not (run / "result.json").exists()
        in_a_save += any(run.rglob("*.partial"))
    resume(run, quiet=True, checkpoint_seconds=30)
    same = (learned_by(run), lines_of(run)) == (learned_by(whole), lines_of(whole))
    print(f"{landed} kills, {in_a_save} with a file half written: {'identical' if same else 'DIFFERENT'}")
    return same


def checkpoint_share(folder: Path) -> None:
    class Timer(Callback):
        saving = 0.0

        def on_start(self, run: Run) -> None:
            save = run._save

            def timed_save() -> None:
                began = time.perf_counter()
                save()
                self.saving += time.perf_counter() - began

            run._save = timed_save

    timer = Timer()
    settings = {"algo": "iql", "steps": 1_000_000, "buffer_size": 500_000, "quiet": True}
    run = train("mpe/simple_spread", out=folder, callbacks=[timer], **settings)
    size = max(path.stat().st_size for path in (folder / "checkpoints").iterdir())
    print(
        f"Checkpoints of {size / 2**20:.0f} MiB took {timer.saving / run.seconds:.1%} of {run.seconds:.0f} s"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--kills", type=int, default=20)
    kills, rng, results = parser.parse_args().kills, random.Random(0), []
    for env_name, env in ENVS.items():
        for team_name, team in TEAMS.items():
            print(f"{team_name}, {env_name}: ", end="", flush=True)
            with tempfile.TemporaryDirectory() as folder:
                results.append(survives(env | team, kills, Path(folder), rng))
    with tempfile.TemporaryDirectory() as folder:
        checkpoint_share(Path(folder))
    sys.exit(not all(results))


if __name__ == "__main__":
    main()
