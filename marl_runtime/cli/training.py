"""`marl train` and `marl resume`. Imports wait until a command runs, to keep `--help` quick."""

from pathlib import Path
from typing import Annotated, Any

import typer

from marl_runtime.cli.options import AcceptCodeChanges, Trust
from marl_runtime.config.overrides import parse_assignments
from marl_runtime.errors import UsageError

Assignments = Annotated[
    list[str] | None,
    typer.Option(
        "--set", metavar="KEY=VALUE", help="Any setting: lr=3e-4, env.N=5, agents.speaker_0.hidden=[16]."
    ),
]
Steps = Annotated[str | None, typer.Option(metavar="N", help="Env steps in all; 2e6, 2M and 500k are fine.")]
Device = Annotated[str | None, typer.Option(help="cpu, cuda or cuda:N.")]
Quiet = Annotated[bool, typer.Option("--quiet", help="Print only warnings and errors.")]


def typed_settings(assignments: list[str] | None, **options: Any) -> dict[str, Any]:
    """The options that were given, with those of --set. Their order is lost, so none may be in both."""
    settings = parse_assignments(assignments or [])
    for key, value in options.items():
        if value is not None and str(settings.setdefault(key, value)).lower() != str(value).lower():
            raise UsageError(f"{key} is given twice: as {value}, and by --set as {settings[key]}. Keep one.")
    return settings


def train(
    scenario: Annotated[
        str | None,
        typer.Argument(help="A name such as mpe/simple_tag, FILE.py:FACTORY, or a config FILE.toml."),
    ] = None,
    algo: Annotated[str | None, typer.Option(help="mappo (the default), rmaddpg, qmix, ...")] = None,
    config: Annotated[Path | None, typer.Option(help="A TOML file. The command line wins over it.")] = None,
    assignments: Assignments = None,
    steps: Steps = None,
    seed: Annotated[int | None, typer.Option(help="Decides everything that is random.")] = None,
    out: Annotated[
        Path | None, typer.Option(help="The run folder; by default a new one under runs/.")
    ] = None,
    device: Device = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Show the team, then stop.")] = False,
    quiet: Quiet = False,
    trust: Trust = False,
) -> None:
    """Train a team, and write its run folder."""
    from marl_runtime.config.files import read_config, scenario_and_config
    from marl_runtime.config.layers import make_config

    scenario, config = scenario_and_config(scenario, config)
    typed = typed_settings(assignments, scenario=scenario, algo=algo, steps=steps, seed=seed, device=device)
    settings = make_config(read_config(config, trust), typed)

    from marl_runtime.training.api import launch
    from marl_runtime.training.display import Display

    launch(settings, out, None if quiet else Display(), dry_run, trust)


def resume(
    run: Annotated[Path, typer.Argument(help="The run folder.")],
    steps: Steps = None,
    device: Device = None,
    assignments: Annotated[
        list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="scenario, workers, threads, ...")
    ] = None,
    quiet: Quiet = False,
    trust: Trust = False,
    accept_code_changes: AcceptCodeChanges = False,
) -> None:
    """Go on exactly where a run stopped, or train it further."""
    from marl_runtime.training.api import relaunch
    from marl_runtime.training.display import Display

    changes = typed_settings(assignments, steps=steps, device=device)
    relaunch(run, changes, None if quiet else Display(), trust, accept_code_changes)
