"""Trains every algorithm on every task that it fits, and prints each cell's worst seed as a table.

python -m benchmarks.conformance [--tasks NAME...] [--algos NAME...] [--seeds 1 2 3] [--set KEY=VALUE...]

The exit code is 1 if a cell falls short of 90% of the way from chance to the optimum.
"""

import argparse
import os
import sys
from concurrent.futures import ProcessPoolExecutor
from functools import partial

from benchmarks.conformance.tasks import LEARNERS, PASS, TASKS
from marl_runtime.training.overrides import parse_assignments


def worst_share(cell: tuple[str, str], seeds: list[int], settings: dict) -> float:
    task, algo = cell
    shares = [TASKS[task].share(algo, seed, **settings) for seed in seeds]
    print(f"{task}, {algo}:", *(f"{share:.2f}" for share in shares), file=sys.stderr, flush=True)
    return min(shares)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--tasks", nargs="+", default=list(TASKS), choices=list(TASKS))
    parser.add_argument("--algos", nargs="+", default=LEARNERS, choices=LEARNERS)
    parser.add_argument("--seeds", nargs="+", type=int, default=[1, 2, 3])
    parser.add_argument("--set", nargs="+", default=[], dest="settings")
    parser.add_argument("--processes", type=int, default=os.cpu_count())
    arguments = parser.parse_args()
    cells = [(task, algo) for task in arguments.tasks for algo in arguments.algos if TASKS[task].fits(algo)]
    work = partial(worst_share, seeds=arguments.seeds, settings=parse_assignments(arguments.settings))
    with ProcessPoolExecutor(arguments.processes) as pool:
        shares = dict(zip(cells, pool.map(work, cells), strict=True))
    print("| task | steps |", " | ".join(arguments.algos), "|\n|" + "---|" * (len(arguments.algos) + 2))
    for task in arguments.tasks:
        row = [
            f"{100 * shares[task, algo]:.0f}" if (task, algo) in shares else "" for algo in arguments.algos
        ]
        print(f"| {task} | {' / '.join(map(str, TASKS[task].thousands))} |", " | ".join(row), "|")
    sys.exit(min(shares.values()) < PASS)


if __name__ == "__main__":
    main()
