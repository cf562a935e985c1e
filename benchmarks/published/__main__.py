"""Plays the last policy of each finished run in the original package, and prints each task's median.

marl sweep benchmarks/published/foraging.toml && python -m benchmarks.published runs/foraging
"""

import argparse
import statistics
from collections import defaultdict
from pathlib import Path

from benchmarks.published.scripted import CONTROLLERS, Scripted
from marl_runtime.config.plan import make_env
from marl_runtime.experiments.evaluating import saved_teams
from marl_runtime.training.evaluation import evaluate

_STEPS, _MOST_EPISODES, _ENVS = 25_000, 1000, 10


def score(run: Path) -> tuple[str, float]:
    """The task, with any controllers' returns on the same episodes; and the team's return."""
    with saved_teams([run], "last", None, None, False, False) as saved:
        settings, (team,) = saved.settings, saved.teams
        with make_env(settings, _ENVS, workers=0) as env:
            episodes = min(_STEPS // (env.spec.max_steps or 1000), _MOST_EPISODES)
            # The papers on grid worlds give the sum over agents, and the others each agent's return.
            over_agents = len(team.agents) if settings.scenario.startswith("gym:") else 1
            found = over_agents * evaluate(team, env, episodes).returns.mean()
            scripted = "".join(
                f", {name} {evaluate(team, Scripted(env, controller), episodes).returns.mean():.2f}"
                for name, controller in CONTROLLERS.get(settings.scenario, {}).items()
            )
    options = " ".join(f"{key}={value}" for key, value in settings.env.items())
    task = (
        f"{Path(settings.scenario).name} {options}, {team.groups[0].settings.algo}, {settings.steps:,} steps"
    )
    return task + scripted, found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folders", nargs="+", type=Path)
    tasks = defaultdict(list)
    for folder in parser.parse_args().folders:
        for result in sorted(folder.rglob("result.json")):
            task, found = score(result.parent)
            tasks[task].append(found)
    for task, returns in tasks.items():
        print(f"{task}: {statistics.median(returns):.3f} ({' '.join(f'{x:.3f}' for x in returns)})")


if __name__ == "__main__":
    main()
