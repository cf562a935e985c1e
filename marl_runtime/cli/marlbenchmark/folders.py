"""The old results layout: `<results>/MPE/<scenario>/<algorithm>/<experiment>/run<k>`."""

from pathlib import Path

from marl_runtime.cli.marlbenchmark.parsing import Flags, warn
from marl_runtime.errors import UsageError
from marl_runtime.experiments.outputs import file_name
from marl_runtime.runs.folder import RunFolder

_MODELS = "models"
_OLD_WEIGHTS = ("actor*.pt", "transformer_*.pt", "policy_*/actor.pt", "policy_*/q_network.pt")


def check_labels(flags: Flags) -> None:
    if flags.env_name != "MPE":
        raise UsageError(
            f"--env_name must be MPE, found {flags.env_name!r}. Name any other env with --scenario_name."
        )
    experiment = Path(flags.experiment_name)
    if experiment.is_absolute() or ".." in experiment.parts:
        raise UsageError(
            f"--experiment_name {flags.experiment_name!r} leads out of the results folder. Use --results_dir."
        )


def scenario_label(scenario: str) -> str:
    """A scenario's name as one level of a path. The original ones and a fork's keep their old names."""
    file = Path(scenario.removesuffix(":Scenario"))
    if file.suffix == ".py" and file.parent.parts[-2:] == ("mpe", "scenarios"):
        return file_name(file.stem)
    name = Path(scenario).name if ".py:" in scenario else scenario.removeprefix("mpe_original/")
    return file_name(name)


def experiment_folder(results: str | Path, flags: Flags, scenario: str) -> Path:
    levels = flags.env_name, scenario_label(scenario), flags.algorithm_name, flags.experiment_name
    return Path(results).expanduser().absolute().joinpath(*levels)


def link_models(folder: RunFolder) -> None:
    link, policies = folder.path / _MODELS, folder.policy("last").parent
    try:
        if not link.exists():
            link.symlink_to(policies.name, target_is_directory=True)
    except OSError as error:
        warn("Cannot link %s (%s). The weights are in %s.", link, error.strerror, policies)


def run_of_models(model_dir: str) -> Path:
    """The run folder that `--model_dir` names, itself or by its weights' folder."""
    path = Path(model_dir).expanduser().resolve()
    for folder in (path, path / _MODELS):
        if any(folder.match(pattern) or any(folder.glob(pattern)) for pattern in _OLD_WEIGHTS):
            raise UsageError(
                f"--model_dir {model_dir} holds weights saved by marlbenchmark itself. They do not fit these "
                "networks, so train again with this command and name that run."
            )
    parent = RunFolder(path.parent)
    names_weights = path.name in (_MODELS, parent.policy("last").parent.name) and parent.config.is_file()
    run = parent if names_weights else RunFolder(path)
    try:
        run.require_run()
    except UsageError as error:
        raise UsageError(f"--model_dir takes a run<k> folder or its models/. {error}") from None
    return run.path
