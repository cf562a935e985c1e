"""`train` and `resume`."""

import json
import logging
import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from marl_runtime.errors import UsageError
from marl_runtime.learners.settings import FrozenSettings
from marl_runtime.training.building import build_team
from marl_runtime.training.checkpoints import load_checkpoint
from marl_runtime.training.config import Config, make_config
from marl_runtime.training.config_file import read_config, read_run_config, resolved_toml
from marl_runtime.training.display import Display
from marl_runtime.training.process import keep_freed_memory, torch_threads
from marl_runtime.training.run import Observer, Run
from marl_runtime.training.run_folder import RunFolder, claim_numbered_folder, write_text
from marl_runtime.training.saved_team import describe_run, described_team, library_versions, load_team
from marl_runtime.training.setup import Plan, make_env, make_plan
from marl_runtime.training.streams import own_streams
from marl_runtime.training.team import Team

Folder = str | os.PathLike[str]
_MAY_CHANGE_ON_RESUME = ("steps", "scenario", "device", "workers", "threads", "timeout", "checkpoint_seconds")


@dataclass(frozen=True)
class Result:
    """How a run ended. It stands for its folder wherever a path is taken."""

    path: Path
    steps: int
    seconds: float
    evaluation: dict[str, float]
    """The final evaluation's metrics, such as `eval/return/mean`."""

    def __fspath__(self) -> str:
        return str(self.path)


def train(
    scenario: str | Callable[..., Any] | None = None,
    *,
    config: Folder | Mapping[str, Any] | None = None,
    out: Folder | None = None,
    quiet: bool = False,
    dry_run: bool = False,
    observers: Sequence[Observer] = (),
    **settings: Any,
) -> Result:
    """Train a team, as `marl train` does.

    Args:
        scenario: Anything that `make_vec_env` takes. It may be left to `config`.
        config: A TOML file, or a dict laid out like one.
        out: The run folder, which must be new or empty. By default a new one under `runs/`.
        quiet: Print nothing but warnings.
        dry_run: Build the team and print it, but neither train nor write.
        observers: Are told how the run goes.
        **settings: Any key of a config file, such as `algo`, `steps`, `seed`, `env` and `agents`. They win
            over `config`.
    """
    named = {} if scenario is None else {"scenario": scenario}
    shown = [*observers] if quiet else [Display(), *observers]
    return launch(make_config(read_config(config), named | settings), out, shown, dry_run)


def launch(
    config: Config,
    out: Folder | Callable[[], Path] | None,
    observers: Sequence[Observer] = (),
    dry_run: bool = False,
) -> Result:
    """Start a run. `out` may be a function that claims a folder, called once the config has proved sound."""
    if out is not None and not callable(out) and not dry_run:
        RunFolder(out).require_unused()
    plan = make_plan(config)
    text = _config_text(plan)
    with _built(plan, observers, None) as (run, env_seed):
        if dry_run:
            return Result(Path(), 0, 0.0, {})
        folder = RunFolder(_default_folder(run) if out is None else out() if callable(out) else out)
        with folder.locked():
            folder.require_unused()
            write_text(folder.config, text)
            return _train(run, folder, env_seed, None)


def resume(run: Folder, *, quiet: bool = False, observers: Sequence[Observer] = (), **changes: Any) -> Result:
    """Go on with a run from its newest checkpoint, exactly as if it had never stopped.

    `changes` may set `steps`, to train further, and `scenario`, `device`, `workers`, `threads`, `timeout`
    and `checkpoint_seconds`.
    """
    if fixed := [key for key in changes if key not in _MAY_CHANGE_ON_RESUME]:
        raise UsageError(f"{fixed[0]!r} cannot change on resume; {', '.join(_MAY_CHANGE_ON_RESUME)} can.")
    folder = RunFolder(run)
    folder.require_run()
    with folder.locked():
        plan, checkpoint, saved = make_plan(make_config(read_run_config(folder), changes)), None, None
        if folder.description.exists():
            _warn_of_other_versions(folder.read_description()["libraries"])
            checkpoint = load_checkpoint(folder)
        if checkpoint is not None:
            if plan.run.steps <= checkpoint["step"] - int(plan.run.num_envs):
                raise UsageError(
                    f"The run has taken {checkpoint['step']:,} steps; {plan.run.steps:,} is fewer."
                )
            saved = folder
        with _built(plan, [*observers] if quiet else [Display(), *observers], saved) as (built, env_seed):
            folder.result.unlink(missing_ok=True)
            write_text(folder.config, _config_text(plan))
            return _train(built, folder, env_seed, checkpoint)


@contextmanager
def _built(plan: Plan, observers: Sequence[Observer], saved: RunFolder | None) -> Iterator[tuple[Run, int]]:
    device = torch.device(plan.run.device)
    if device.type == "cuda" and (device.index or 0) >= torch.cuda.device_count():
        raise UsageError(
            f"device is {plan.run.device!r}, but torch finds {torch.cuda.device_count()} CUDA devices."
        )
    keep_freed_memory()
    with (
        make_env(plan.run, int(plan.run.num_envs)) as env,
        torch_threads(plan.run.torch_threads),
        own_streams(plan.run.seed, device) as env_seed,
    ):
        team = build_team(
            plan.agents, env.spec, _resumed_team(saved, plan).seated_in(env.spec) if saved else None
        )
        run = Run(plan, env, team, observers)
        for observer in observers:
            observer.planned(run)
        yield run, env_seed


def _resumed_team(folder: RunFolder, plan: Plan) -> Team:
    """The checkpoint has all weights but the frozen ones, so only those need the policy file."""
    frozen = any(isinstance(settings, FrozenSettings) for settings in plan.agents.values())
    return load_team(folder.path) if frozen else described_team(folder)


def _train(run: Run, folder: RunFolder, env_seed: int, checkpoint: dict[str, Any] | None) -> Result:
    began_with = {"libraries": folder.read_description()["libraries"]} if checkpoint else {}
    write_text(folder.description, json.dumps(describe_run(run.team, run.env) | began_with, indent=1) + "\n")
    run.train(folder, env_seed, checkpoint)
    return Result(folder.path, run.step, run.seconds, run.evaluation)


def _config_text(plan: Plan) -> str:
    return resolved_toml(plan.run, {str(agent): settings for agent, settings in plan.agents.items()})


def _default_folder(run: Run) -> Path:
    scenario = re.sub(r"\.py:\w+$", "", run.env.spec.name).rsplit("/", 1)[-1]
    algorithms = dict.fromkeys(member.settings.algo for member in run.team.members)
    return claim_numbered_folder(
        Path("runs"), re.sub(r"[^\w.+-]", "_", "-".join([scenario, *algorithms, ""]))
    )


def _warn_of_other_versions(recorded: dict[str, str]) -> None:
    changed = [
        f"{name} {recorded.get(name)} to {now}"
        for name, now in library_versions().items()
        if recorded.get(name) != now
    ]
    if changed:
        logging.getLogger("marl_runtime").warning(
            "Libraries have changed since the run began (%s), so it may not go on exactly.",
            ", ".join(changed),
        )
