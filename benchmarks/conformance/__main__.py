"""Trains every algorithm on every task that it fits, and prints each cell's worst seed as a table.

python -m benchmarks.conformance [--tasks NAME...] [--algos NAME...] [--seeds 1 2 3] [--set KEY=VALUE...]

A cell that falls short of 90% of the way from chance to the optimum is run again with twice the steps (*),
and then four times (**). The exit code is 1 if one still does.
"""

import argparse
import os
import sys
from concurrent.futures import ProcessPoolExecutor
from functools import partial

from benchmarks.conformance.tasks import LEARNERS, PASS, TASKS
from marl_runtime.config.overrides import parse_assignments

STRETCHES = {1: "", 2: "*", 4: "**"}


def worst_share(cell: tuple[str, str], seeds: list[int], settings: dict) -> tuple[float, str]:
    """And the mark of the least budget at which every seed passed."""
    task, algo = cell
    for stretch, mark in STRETCHES.items():
        shares = [TASKS[task].share(algo, seed, stretch, **settings) for seed in seeds]
        print(f"{task}, {algo}{mark}:", *(f"{share:.2f}" for share in shares), file=sys.stderr, flush=True)
        if min(shares) >= PASS:
            break
    return min(shares), mark


def print_table(
    results: dict[tuple[str, str], tuple[float, str]], tasks: list[str], algos: list[str]
) -> None:
    print("| task | thousand steps |", " | ".join(algos), "|\n|" + "---|" * (len(algos) + 2))
    cells = {cell: f"{100 * share:.0f}{mark}" for cell, (share, mark) in results.items()}
    for task in tasks:
        budgets = " / ".join(str(each or "-") for each in TASKS[task].thousands)
        print(f"| {task} | {budgets} |", " | ".join(cells.get((task, algo), "") for algo in algos), "|")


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
        results = dict(zip(cells, pool.map(work, cells), strict=True))
    print_table(results, arguments.tasks, arguments.algos)
    sys.exit(min(results.values())[0] < PASS)


if __name__ == "__main__":
    main()
