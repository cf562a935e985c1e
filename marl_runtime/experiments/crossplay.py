"""`marl crossplay`: agents of different runs playing together."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from marl_runtime.errors import UsageError
from marl_runtime.experiments.evaluating import Scores, named_agents, playing, saved_teams, score
from marl_runtime.experiments.saved_runs import Folder, Scenario, find_runs
from marl_runtime.learners.team import Team

MOST_RUNS = 100


@dataclass(frozen=True)
class Crossplay:
    runs: list[str]
    row_agents: list[str]
    column_agents: list[str]
    cells: list[list[Scores]]
    """`cells[i][j]`: the row agents of run i, with the column agents of run j."""

    def returns(self, agents: Sequence[str]) -> np.ndarray:
        """(runs, runs): the mean return of these agents."""
        by_agent = [[[cell.means[f"eval/return/{a}"] for a in agents] for cell in row] for row in self.cells]
        return np.mean(by_agent, -1)


def crossplay(
    runs: Sequence[Folder],
    *,
    agents: str | Sequence[str] = (),
    episodes: int | None = None,
    which: str = "last",
    greedy: bool | None = None,
    seed: int = 0,
    env_options: Mapping[str, Any] | None = None,
    scenario: Scenario | None = None,
    compiled: bool | None = None,
    trust: bool = False,
) -> Crossplay:
    """Play every ordered pair of runs on the same episodes. `runs` may hold folders of runs, or policies.

    `agents` are the names or globs that come from the row's run. By default they are the agents of the
    first policy, or the first agent if all share one. Each side plays as its own run evaluated it.
    The rest is as in `evaluate_run`.
    """
    found = find_runs(runs, policies=True)
    if not 2 <= len(found) <= MOST_RUNS:
        raise UsageError(f"Crossplay takes from 2 to {MOST_RUNS} different runs, found {len(found):,}.")
    with (
        saved_teams(list(found.values()), which, scenario, env_options, trust, compiled) as saved,
        playing(saved, episodes, seed) as play,
    ):
        teams = [team.acting(greedy) for team in saved.teams]
        rows = named_agents(agents, saved.spec) or _first_side(teams[0])
        columns = [str(agent) for agent in saved.spec.agents if str(agent) not in rows]
        if not columns:
            raise UsageError(
                f"The rows take every agent of {saved.spec.name}, which leaves none for the columns."
            )
        halves = [
            [team.only(a for a in team.agents if str(a) in side) for team in teams]
            for side in (rows, columns)
        ]

        def cell(one: Team, other: Team) -> Scores:
            agreed = one.is_greedy if one.is_greedy == other.is_greedy else None
            return replace(score(play(Team([*one.groups, *other.groups]))), greedy=agreed)

        cells = [[cell(one, other) for other in halves[1]] for one in halves[0]]
    return Crossplay(list(found), rows, columns, cells)


def _first_side(team: Team) -> list[str]:
    agents = team.groups[0].agents
    return list(map(str, agents if len(team.groups) > 1 else agents[:1]))
