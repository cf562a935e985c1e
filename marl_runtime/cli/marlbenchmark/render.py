"""`render_mpe.py`: a GIF of a run, in a new `run<k>`. The run folder says what the networks and task are."""

import sys
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from marl_runtime.cli.errors import reported_errors
from marl_runtime.cli.marlbenchmark.flags import RENDER_FLAGS
from marl_runtime.cli.marlbenchmark.folders import (
    check_labels,
    experiment_folder,
    run_of_models,
    scenario_label,
)
from marl_runtime.cli.marlbenchmark.parsing import Flags, new_options, read_flags, read_options, warn
from marl_runtime.errors import UsageError
from marl_runtime.runs.folder import claim_numbered_folder

_READ = ("algorithm_name", "env_name", "scenario_name", "experiment_name", "seed", "model_dir", *RENDER_FLAGS)


@reported_errors()
def main(argv: Sequence[str] | None = None, results: Path = Path("results")) -> None:
    """`results` is where the GIF's folder goes without `--results_dir`."""
    parser = new_options("Film the run in --model_dir, with the flags of marlbenchmark's render_mpe.py.")
    parser.add_argument("--trust", action="store_true", help="run the code named by a run of someone else's")
    options, words = read_options(parser, sys.argv[1:] if argv is None else argv)
    flags = read_flags(words, "mappo", RENDER_FLAGS)
    check_labels(flags)
    if flags.model_dir is None:
        raise UsageError("--model_dir is needed: the run<k> folder to render, or its models/.")
    film = _render(flags, run_of_models(flags.model_dir), options.results_dir or results, options.trust)
    print(f"Wrote {film}")


def _render(flags: Flags, run: Path, results: str | Path, trust: bool) -> Path:
    from marl_runtime.cli.marlbenchmark.task import choose_scenario, env_option_flags
    from marl_runtime.experiments.rendering import render_run
    from marl_runtime.experiments.saved_runs import saved_settings

    settings = saved_settings(run)
    scenario = settings.scenario
    named = flags.typed.get("scenario_name", scenario).strip()
    if named not in (scenario, scenario_label(scenario)) and (meant := choose_scenario(flags)[0]) != scenario:
        raise UsageError(f"--scenario_name means {meant}, but {run} was trained on {scenario}.")
    # A Scenario class has its options under the names of the flags.
    own = {option: option for option in settings.env if scenario.endswith("Scenario")}
    names = {
        option: name
        for option, name in (own | env_option_flags(flags, scenario)).items()
        if name in flags.typed
    }
    if unread := [f"--{name}" for name in flags.typed if name not in (*_READ, *names.values())]:
        warn("Not needed for rendering, since the run folder has its own settings: %s.", ", ".join(unread))
    folder = claim_numbered_folder(experiment_folder(results, flags, scenario), "run")
    try:
        return render_run(
            run,
            folder / "gifs" / "render.gif",
            episodes=flags.render_episodes,
            seconds_per_frame=flags.ifi,
            seed=flags.seed,
            env_options={option: flags.typed[name] for option, name in names.items()},
            trust=trust,
        )
    finally:
        with suppress(OSError):
            folder.rmdir()  # Succeeds only if a failure has left it empty.
