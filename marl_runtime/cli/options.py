"""Options of the commands that play a saved team."""

from pathlib import Path
from typing import Annotated, Any

import typer

from marl_runtime.errors import UsageError
from marl_runtime.training.overrides import parse_assignments

Run = Annotated[Path, typer.Argument(help="The run folder.")]
Which = Annotated[str, typer.Option(metavar="last|best", help="Which of the run's two saved policies.")]
Seed = Annotated[int, typer.Option(help="Chooses the episodes.")]
EnvOptions = Annotated[
    list[str] | None, typer.Option("--set", metavar="env.KEY=VALUE", help="An option for the scenario.")
]


def env_options(assignments: list[str] | None) -> dict[str, Any]:
    settings = parse_assignments(assignments or [])
    options = settings.pop("env", {})
    if settings or not isinstance(options, dict):
        raise UsageError(
            f"This command takes only --set env.KEY=VALUE, found {next(iter(settings), 'env')!r}."
        )
    return options
