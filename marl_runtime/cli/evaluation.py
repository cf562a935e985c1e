"""`marl eval`, `marl crossplay` and `marl exploit`."""

import json
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from marl_runtime.cli.options import Changes, Run, Sample, Seed, Trust, Which, playing_options
from marl_runtime.cli.training import Quiet, typed_settings
from marl_runtime.errors import UsageError

if TYPE_CHECKING:
    from marl_runtime.experiments.crossplay import Crossplay
    from marl_runtime.experiments.evaluating import Scores

Episodes = Annotated[int | None, typer.Option(help="By default as many as the run's own evaluations.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print one JSON object and nothing else.")]
_ACTIONS = {True: "greedy", False: "sampled", None: "greedy or sampled as in each run"}


def evaluate(
    run: Run,
    episodes: Episodes = None,
    which: Which = "last",
    sample: Sample = None,
    seed: Seed = 0,
    assignments: Changes = None,
    random: Annotated[
        list[str] | None, typer.Option(metavar="AGENT", help="An agent, or a glob, that plays at random.")
    ] = None,
    drop_options: Annotated[
        bool, typer.Option("--drop-options", help="Leave out the run's env options, for another scenario.")
    ] = False,
    as_json: AsJson = False,
    trust: Trust = False,
) -> None:
    """Measure a run's returns, by agent and for the team, with 95% intervals."""
    how: dict[str, Any] = (
        {"which": which, "seed": seed} | playing_options(assignments, sample) | {"random": random or []}
    )
    with _chatter_on_stderr():
        from marl_runtime.experiments.evaluating import evaluate_run

        scores = evaluate_run(
            run, episodes=episodes, drop_options=drop_options, compare=sample is None, trust=trust, **how
        )
    if as_json:
        facts = {"run": str(run), "episodes": scores.episodes} | how | _fields(scores)
        print(json.dumps(facts | ({"other": _fields(scores.other)} if scores.other else {}), default=repr))
        return
    at_random = f"; at random: {', '.join(random)}" if random else ""
    replaced = f"; as set: {', '.join(how['agents'])}" if how.get("agents") else ""
    _show_scores(
        f"{run}: {_manner(run.stem if run.suffix == '.pt' else which, [scores])}{at_random}{replaced}", scores
    )
    if scores.episodes > 1 and not any(scores.intervals.values()):
        print("Every episode ended alike. They may all be one and the same, so there is no interval.")


def crossplay(
    runs: Annotated[list[Path], typer.Argument(help="Run folders, folders of runs, or policy files.")],
    agents: Annotated[
        list[str] | None,
        typer.Option(metavar="AGENT", help="From the row's run; by default the agents of the first policy."),
    ] = None,
    episodes: Episodes = None,
    which: Which = "last",
    sample: Sample = None,
    seed: Seed = 0,
    assignments: Changes = None,
    as_json: AsJson = False,
    trust: Trust = False,
) -> None:
    """Play the agents of each run with those of every other."""
    how: dict[str, Any] = {"which": which, "seed": seed} | playing_options(
        assignments, sample, stand_ins=False
    )
    with _chatter_on_stderr():
        from marl_runtime.experiments.crossplay import crossplay as play

        result = play(runs, agents=agents or [], episodes=episodes, trust=trust, **how)
    first, cells, every = result.cells[0][0], result.cells, [cell for row in result.cells for cell in row]
    if as_json:
        sides = {"runs": result.runs, "row_agents": result.row_agents, "column_agents": result.column_agents}
        names = dict.fromkeys(name for cell in every for name in cell.means)
        means = {name: [[cell.means.get(name) for cell in row] for row in cells] for name in names}
        intervals = {name: [[cell.intervals.get(name) for cell in row] for row in cells] for name in names}
        how |= {"episodes": first.episodes, "greedy": _greedy(every)}
        print(json.dumps(sides | how | means | {"intervals": intervals}, default=repr))
    else:
        _show_matrices(_manner(which, every), result)


def exploit(
    run: Run,
    steps: Annotated[
        str | None, typer.Option(metavar="N", help="For each response; by default the run's, up to 1M.")
    ] = None,
    seed: Annotated[int | None, typer.Option(help="Of the responses' training.")] = None,
    episodes: Annotated[int, typer.Option(help="How many measure each gain.")] = 1000,
    which: Which = "last",
    sample: Sample = None,
    assignments: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="KEY=VALUE", help="Of the responses: algo=iql, lr=1e-3."),
    ] = None,
    out: Annotated[
        Path | None, typer.Option(help="For their runs; by default a new folder in the run.")
    ] = None,
    quiet: Quiet = False,
    as_json: AsJson = False,
    trust: Trust = False,
) -> None:
    """Train a best response to each side of a competitive run, and report how much it gains."""
    settings = typed_settings(assignments, steps=steps, seed=seed)
    how: dict[str, Any] = {
        "which": which,
        "episodes": episodes,
        "greedy": None if sample is None else not sample,
    }
    for key in settings.keys() & {*how, "run", "out", "quiet", "trust"}:
        raise UsageError(f"{key!r} is no setting of a best response. See marl exploit --help.")
    with _chatter_on_stderr():
        from marl_runtime.experiments.exploiting import exploit as respond

        result = respond(run, out, quiet=quiet, trust=trust, **how, **settings)
    if as_json:
        sides = {side: asdict(each) | {"gain": each.gain} for side, each in result.responses.items()}
        facts = {"run": run, "which": which, "episodes": episodes, "exploitability": result.exploitability}
        print(json.dumps(facts | {"sides": sides}, default=str))
        return
    rows = [
        [
            side,
            f"{x.trained_return:z.3f}",
            f"{x.response_return:z.3f}",
            f"{x.gain:+z.3f}",
            _ends(x.interval, "+"),
        ]
        for side, x in result.responses.items()
    ]
    title = f"{run}: each side's return against the others, over {episodes:,} episodes"
    _show(title, ["", "as trained", "best response", "gain", "95% interval"], rows)
    print(f"Exploitability: {result.exploitability:.3f}. A better response may find more.")


@contextmanager
def _chatter_on_stderr() -> Iterator[None]:
    """What an env prints, here or in a worker, must not end up among the results."""
    stdout = os.dup(1)
    os.dup2(2, 1)
    try:
        with redirect_stdout(sys.stderr):
            yield
    finally:
        os.dup2(stdout, 1)
        os.close(stdout)


def _fields(scores: "Scores") -> dict[str, Any]:
    change = scores.change and {"change": scores.change.means | {"intervals": scores.change.intervals}}
    more = (change or {}) | ({"outcomes": scores.outcomes} if scores.outcomes else {})
    return {"greedy": scores.greedy} | scores.means | {"intervals": scores.intervals} | more


def _greedy(played: list["Scores"]) -> bool | None:
    return played[0].greedy if len({scores.greedy for scores in played}) == 1 else None


def _manner(which: str, played: list["Scores"]) -> str:
    episodes = played[0].episodes
    return f"{which} policy, {_ACTIONS[_greedy(played)]}, {episodes:,} episode{'s' * (episodes > 1)}"


def _ends(interval: tuple[float, float] | None, sign: str) -> str:
    return " to ".join(f"{end:{sign}z.3f}" for end in interval or ())


def _show_scores(title: str, scores: "Scores") -> None:
    def cells(of: "Scores | None", name: str, sign: str) -> list[str]:
        if of is None:
            return []
        if name not in of.means:  # An info that the env gave in one kind of play only.
            return ["", ""]
        return [f"{of.means[name]:{sign}z.3f}", _ends(of.intervals[name], sign)]

    names = sorted(scores.means, key=lambda name: "/return/" not in name)
    columns: dict[str, tuple[Scores | None, str]] = {"mean": (scores, ""), "change": (scores.change, "+")}
    columns[f"if {_ACTIONS[not scores.greedy]}"] = scores.other, ""
    heads = [head for name, (of, _) in columns.items() if of for head in (name, "95% interval")]
    rows = [
        [x.removeprefix("eval/"), *(cell for of, sign in columns.values() for cell in cells(of, x, sign))]
        for x in names
    ]
    _show(title, ["", *heads], rows)
    for side, rates in scores.outcomes.items():
        print("{} won {:.1%}, drew {:.1%} and lost {:.1%}.".format(side, *rates.values()))


def _show_matrices(manner: str, result: "Crossplay") -> None:
    import numpy as np

    from marl_runtime.envs.wording import name_agents

    rows, columns = name_agents(result.row_agents), name_agents(result.column_agents)
    print(f"Rows give {rows}; columns give {columns}; {manner}")
    matrices = {rows: result.returns(result.row_agents), columns: result.returns(result.column_agents)}
    if np.allclose(matrices[rows], matrices[columns]):
        matrices = {"either side": matrices[rows]}
    own = np.eye(len(result.runs), dtype=bool)
    numbers = [str(number) for number in range(1, len(own) + 1)]
    for side, matrix in matrices.items():
        means = f"{matrix[own].mean():.3f} within a run, {matrix[~own].mean():.3f} across runs"
        lines = zip(numbers, result.runs, matrix, strict=True)
        cells = [[f"{number}  {run}", *(f"{x:.3f}" for x in line)] for number, run, line in lines]
        _show(f"\nReturn of {side}: {means}", ["", *numbers], cells)


def _show(title: str, columns: list[str], rows: list[list[str]]) -> None:
    from rich.table import Column, Table

    from marl_runtime.terminal import text_console

    heads = (Column(head, justify="right" if head else "left", overflow="fold") for head in columns)
    table, console = Table(*heads, box=None, pad_edge=False), text_console()
    for row in rows:
        table.add_row(*row)
    console.print(title, style="bold", soft_wrap=True)
    console.print(table)
