"""`marl report`, `marl render` and `marl export`: commands that turn runs into files."""

from pathlib import Path
from typing import Annotated

import typer

from marl_runtime.cli.options import Changes, Run, Sample, Seed, Trust, Which, playing_options


def report(
    folders: Annotated[list[Path], typer.Argument(help="Run folders, or folders of runs.")],
    out: Annotated[Path | None, typer.Option(help="A folder; by default report/ in the first one.")] = None,
    figures: Annotated[str, typer.Option(metavar="png|pdf", help="The figures' format.")] = "png",
) -> None:
    """Write an HTML page, figures and CSV tables that compare runs."""
    from marl_runtime.experiments.reports import write_report

    print(f"Wrote {write_report(folders, out, figures=figures)}, with its figures and tables beside it.")


def render(
    run: Run,
    out: Annotated[Path | None, typer.Option(help="The GIF; by default render.gif in the run.")] = None,
    episodes: Annotated[int, typer.Option(help="Played one after another.")] = 3,
    seconds_per_frame: Annotated[float, typer.Option(help="How long each step is shown.")] = 0.1,
    which: Which = "last",
    seed: Seed = 0,
    sample: Sample = None,
    assignments: Changes = None,
    trust: Trust = False,
) -> None:
    """Film a run's team as a GIF. No screen is needed."""
    options = playing_options(assignments, sample)

    from marl_runtime.experiments.rendering import render_run

    path = render_run(
        run,
        out,
        episodes=episodes,
        seconds_per_frame=seconds_per_frame,
        which=which,
        seed=seed,
        trust=trust,
        **options,
    )
    print(f"Wrote {path}")


def export(
    run: Run,
    out: Annotated[Path | None, typer.Option(help="A folder; by default onnx/ in the run.")] = None,
    which: Which = "last",
    trust: Trust = False,
) -> None:
    """Write each policy as an ONNX file that runs without this package."""
    from marl_runtime.envs.wording import name_agents
    from marl_runtime.experiments.exporting import export_run

    files = export_run(run, out, which=which, trust=trust)
    for path in dict.fromkeys(files.values()):
        print(f"Wrote {path}, for {name_agents([agent for agent in files if files[agent] == path])}")
