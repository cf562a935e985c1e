"""Times one sweep of 2 algorithms x 3 seeds on one core and on several. Linux only.

python benchmarks/sweep.py [--cores 2] [--steps 250000]
"""

import argparse
import json
import os
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

SWEEP = """
scenario = "mpe/simple_speaker_listener"
steps = {steps}

[grid]
algo = ["mappo", "maddpg"]
seed = {seeds}
"""


def timed_sweep(
    folder: Path, steps: int, seeds: list[int], cores: list[int]
) -> tuple[float, dict[str, float]]:
    """Seconds from the command's start to its exit, and each run's final return."""
    folder.mkdir()
    (folder / "sweep.toml").write_text(SWEEP.format(steps=steps, seeds=seeds))
    began = time.perf_counter()
    subprocess.run(
        [sys.executable, "-m", "marl_runtime", "sweep", "sweep.toml", "--quiet"],
        cwd=folder,
        check=True,
        preexec_fn=lambda: os.sched_setaffinity(0, cores),
    )
    seconds = time.perf_counter() - began
    results = {path.parent.name: json.loads(path.read_text()) for path in folder.rglob("result.json")}
    return seconds, {name: result["eval/return/mean"] for name, result in results.items()}


def main() -> None:
    usable = sorted(os.sched_getaffinity(0))
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cores", type=int, default=2, choices=range(2, len(usable) + 1))
    parser.add_argument("--steps", type=int, default=250_000)
    arguments = parser.parse_args()
    with TemporaryDirectory() as home:
        timed_sweep(Path(home, "warm"), 5000, [0], usable)  # Fills Numba's cache.
        alone, returns = timed_sweep(Path(home, "one"), arguments.steps, [0, 1, 2], usable[:1])
        together, again = timed_sweep(
            Path(home, "all"), arguments.steps, [0, 1, 2], usable[: arguments.cores]
        )
    print(f"1 core: {alone:.1f} s; {arguments.cores} cores: {together:.1f} s; {alone / together:.2f}x")
    if again != returns:
        sys.exit(f"The returns differ: {returns} and {again}")
    print(f"All {len(returns)} final returns are the same.")


if __name__ == "__main__":
    main()
