"""`marl sweep`."""

from pathlib import Path
from typing import Annotated

import typer

from marl_runtime.cli.options import AcceptCodeChanges, Trust
from marl_runtime.cli.training import Quiet


def sweep(
    file: Annotated[Path, typer.Argument(help="A config file with a [grid] table.")],
    out: Annotated[Path | None, typer.Option(help="Holds the run folders; by default runs/FILE.")] = None,
    cores: Annotated[int | None, typer.Option(help="Cores to fill; by default all.")] = None,
    slurm: Annotated[bool, typer.Option("--slurm", help="Submit the runs to Slurm.")] = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Check and list the runs, then stop.")] = False,
    quiet: Quiet = False,
    trust: Trust = False,
    accept_code_changes: AcceptCodeChanges = False,
) -> None:
    """Train a grid of settings. Run again, it skips what is finished and resumes the rest."""
    from marl_runtime.experiments.sweeps import run_sweep

    run_sweep(
        file,
        out,
        cores=cores,
        slurm=slurm,
        dry_run=dry_run,
        quiet=quiet,
        trust=trust,
        accept_code_changes=accept_code_changes,
    )
