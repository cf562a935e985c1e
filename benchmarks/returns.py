"""Trains with the defaults, then plays 1,000 episodes of mpe2 itself. Prints each seed and the median.

python benchmarks/returns.py [NAME...] [--seeds 1 2 3 4 5] [--threads N]
"""

import argparse
import statistics
import tempfile

from marl_runtime import make_vec_env, train
from marl_runtime.runs.saved_team import load_team
from marl_runtime.training.evaluation import evaluate

RUNS = {
    "mappo-speaker-listener": ("mappo", "mpe/simple_speaker_listener", 1_000_000),
    "rmappo-speaker-listener": ("rmappo", "mpe/simple_speaker_listener", 1_000_000),
    "rmaddpg-speaker-listener": ("rmaddpg", "mpe/simple_speaker_listener", 500_000),
    "mappo-reference": ("mappo", "mpe/simple_reference", 4_000_000),
    "mappo-spread": ("mappo", "mpe/simple_spread", 10_000_000),
}


def score(algo: str, scenario: str, steps: int, seed: int, threads: int | str) -> tuple[float, float]:
    """The mean return in mpe2, and the seconds that training took."""
    with tempfile.TemporaryDirectory() as folder, make_vec_env(scenario, 100, compiled=False) as env:
        run = train(scenario, algo=algo, steps=steps, seed=seed, threads=threads, out=folder, quiet=True)
        return float(
            evaluate(load_team(run).seated_in(env.spec), env, 1000, greedy=True, seed=seed).returns.mean()
        ), run.seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("names", nargs="*", default=list(RUNS), help=", ".join(RUNS))
    parser.add_argument("--seeds", nargs="+", type=int, default=[1, 2, 3, 4, 5])
    parser.add_argument("--threads", default="auto")
    arguments = parser.parse_args()
    for name in arguments.names:
        returns, seconds = zip(
            *(score(*RUNS[name], seed, arguments.threads) for seed in arguments.seeds), strict=True
        )
        each = " ".join(f"{value:.2f}" for value in returns)
        print(
            f"{name}: median {statistics.median(returns):.2f} ({each}), {max(seconds):.0f} s at most",
            flush=True,
        )


if __name__ == "__main__":
    main()
