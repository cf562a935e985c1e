"""Options of the commands that play a saved team."""

from pathlib import Path
from typing import Annotated, Any

import typer

from marl_runtime.config.overrides import parse_assignments
from marl_runtime.errors import UsageError

Run = Annotated[Path, typer.Argument(help="The run folder, or one of its policies/*.pt.")]
Which = Annotated[str, typer.Option(metavar="last|best|STEP", help="Which of the run's saved policies.")]
Seed = Annotated[int, typer.Option(help="Chooses the episodes.")]
EnvOptions = Annotated[
    list[str] | None, typer.Option("--set", metavar="env.KEY=VALUE", help="An option for the scenario.")
]

Changes = Annotated[
    list[str] | None,
    typer.Option(
        "--set",
        metavar="KEY=VALUE",
        help="env.OPTION=VALUE, scenario=NAME, compiled=false; in eval and render, agents.NAME.algo=...",
    ),
]
Sample = Annotated[
    bool | None,
    typer.Option(
        "--sample/--greedy",
        help="Sample actions or take the best; by default as the run did.",
        show_default=False,
    ),
]
Trust = Annotated[bool, typer.Option("--trust", help="Run the code named by a run that you did not train.")]
AcceptCodeChanges = Annotated[
    bool, typer.Option("--accept-code-changes", help="Go on although your code was edited since it trained.")
]


def env_options(assignments: list[str] | None) -> dict[str, Any]:
    return _only_options(parse_assignments(assignments or []), "--set env.KEY=VALUE")


def playing_options(
    assignments: list[str] | None, sample: bool | None, stand_ins: bool = True
) -> dict[str, Any]:
    """As keyword arguments for the functions that play saved teams."""
    settings = parse_assignments(assignments or [])
    scenario = str(settings.pop("scenario")) if "scenario" in settings else None
    passed = {key: settings.pop(key) for key in ["compiled", *["agents"] * stand_ins] if key in settings}
    taken = "--set env.KEY=VALUE, scenario=NAME" + ", agents.NAME.KEY=VALUE" * stand_ins
    options = _only_options(settings, f"{taken} and compiled=false")
    greedy = None if sample is None else not sample
    return {"greedy": greedy, "env_options": options, "scenario": scenario} | passed


def _only_options(settings: dict[str, Any], taken: str) -> dict[str, Any]:
    options = settings.pop("env", {})
    if settings or not isinstance(options, dict):
        raise UsageError(f"This command takes only {taken}, found {next(iter(settings), 'env')!r}.")
    return options
