"""`train` and `resume`."""

import json
import logging
import os
import re
import tomllib
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from functools import cache, partial
from pathlib import Path
from typing import Any

import torch

from marl_runtime.config.files import (
    config_text,
    read_config,
    read_run_config,
    resolved_config,
    scenario_and_config,
)
from marl_runtime.config.layers import Config, make_config
from marl_runtime.config.literals import options_to_toml
from marl_runtime.config.plan import Plan, make_env, make_plan
from marl_runtime.envs.contract import AgentID, EnvSpec
from marl_runtime.errors import UsageError
from marl_runtime.learners.group import Group
from marl_runtime.learners.settings import FrozenSettings
from marl_runtime.learners.team import Team
from marl_runtime.references.holding import HeldCode, holding_code
from marl_runtime.runs.checkpoints import load_checkpoint
from marl_runtime.runs.code_record import CodeRecord, changed_code_error
from marl_runtime.runs.folder import RunFolder, claim_numbered_folder, reading, write_text
from marl_runtime.runs.opening import opened
from marl_runtime.runs.origins import named_code, relocatable
from marl_runtime.runs.saved_team import (
    describe_run,
    described_team,
    library_versions,
    load_team,
    read_team,
)
from marl_runtime.runs.trust import record_as_own
from marl_runtime.training.building import build_team
from marl_runtime.training.callbacks.naming import (
    LostCallback,
    build_callbacks,
    check_callbacks,
    with_objects_named,
    with_options_only_for,
)
from marl_runtime.training.competition.standings import STANDINGS_PREFIXES
from marl_runtime.training.display import Display, Printer
from marl_runtime.training.key_order import in_key_order
from marl_runtime.training.process import keep_freed_memory, torch_threads
from marl_runtime.training.run import Run
from marl_runtime.training.saved_learners import load_learners
from marl_runtime.training.starting_critics import copy_critics
from marl_runtime.training.streams import own_streams

Folder = str | os.PathLike[str]
_MAY_CHANGE_ON_RESUME = (
    "steps",
    "scenario",
    "device",
    "workers",
    "threads",
    "timeout",
    "checkpoint_seconds",
    "callbacks",
    "callback_options",
)


@dataclass(frozen=True)
class Result:
    """How a run ended. It stands for its folder wherever a path is taken."""

    path: Path
    steps: int
    seconds: float
    evaluation: dict[str, float]
    """The final evaluation's metrics, such as `eval/return/mean`."""
    greedy: bool = True
    """Whether those are of greedy play, and not of sampled actions."""
    compared: dict[str, float] = field(default_factory=dict)
    """Both, as `eval/greedy/return/mean`, `eval/sampled/return/mean` and so on, if the team can sample."""
    stopped_early: bool = False
    """Whether a callback ended the run before its `steps`."""
    standings: dict[str, float] = field(default_factory=dict)
    """In a competitive game, the final `eval/rating/SIDE`, `eval/vs_random/...` and `eval/vs_past/...`."""

    def __fspath__(self) -> str:
        return str(self.path)


def train(
    scenario: str | Callable[..., Any] | None = None,
    *,
    config: Folder | Mapping[str, Any] | None = None,
    out: Folder | None = None,
    quiet: bool = False,
    dry_run: bool = False,
    trust: bool = False,
    **settings: Any,
) -> Result:
    """Train a team, as `marl train` does.

    Args:
        scenario: Anything that `make_vec_env` takes. It may be left to `config`, or be the config file.
        config: A TOML file, or a dict laid out like one.
        out: The run folder, which must be new or empty. By default a new one under `runs/`.
        quiet: Print nothing but warnings.
        dry_run: Build the team and print it, but neither train nor write.
        trust: Use a `source`, `init_from` or run's `config` that names code, although this user did not train
            that run.
        **settings: Any key of a config file, such as `algo`, `steps`, `env`, `agents` and `callbacks`.
            They win over `config`.
    """
    scenario, config = scenario_and_config(scenario, config)
    named = {} if scenario is None else {"scenario": scenario}
    printer = None if quiet else Display()
    return launch(make_config(read_config(config, trust), named | settings), out, printer, dry_run, trust)


def launch(
    config: Config,
    out: Folder | Callable[[], Path] | None,
    printer: Printer | None = None,
    dry_run: bool = False,
    trust: bool = False,
) -> Result:
    """Start a run. `out` may be a function that claims a folder, called once the config has proved sound."""
    if out is not None and not callable(out) and not dry_run:
        RunFolder(out).require_unused()
    for options in (config.run.env, config.run.eval_env, *config.run.callback_options.values()):
        options_to_toml(options)  # Refuses what cannot be recorded.
    with holding_code() as code, _built(make_plan(config), code, printer, trust) as (run, used):
        if dry_run:
            return Result(Path(), 0, 0.0, {})
        run.start()
        folder = RunFolder(_default_folder(run) if out is None else out() if callable(out) else out)
        with folder.locked():
            folder.require_unused()
            _write_documents(run, folder, code, {"code": used.to_json(folder.path)})
            return _train(run, folder)


def resume(
    run: Folder,
    *,
    quiet: bool = False,
    trust: bool = False,
    accept_code_changes: bool = False,
    **changes: Any,
) -> Result:
    """Go on with a run from its newest checkpoint, exactly as if it had never stopped.

    Args:
        run: The run folder.
        quiet: Print nothing but warnings.
        trust: Open a run that names code, although this user did not train it.
        accept_code_changes: Go on although the run's code has been edited.
        **changes: `steps`, to train further, and `scenario`, `callbacks`, `callback_options`, `device`,
            `workers`, `threads`, `timeout` and `checkpoint_seconds`.
    """
    return relaunch(run, changes, None if quiet else Display(), trust, accept_code_changes)


def relaunch(
    run: Folder, changes: Mapping[str, Any], printer: Printer | None, trust: bool, accept_code_changes: bool
) -> Result:
    if fixed := [key for key in changes if key not in _MAY_CHANGE_ON_RESUME]:
        raise UsageError(f"{fixed[0]!r} cannot change on resume; {', '.join(_MAY_CHANGE_ON_RESUME)} can.")
    with holding_code(), opened(run, trust, "scenario" in changes) as saved, saved.folder.locked():
        folder, config = saved.folder, read_run_config(saved.folder)
        if "callbacks" in changes:
            config = with_options_only_for(config, changes["callbacks"])
        changed = make_config(config, changes)
        try:
            check_callbacks(changed.run)
        except LostCallback:
            if changes or not folder.result.exists():
                raise
            return _finished(folder)
        plan = make_plan(changed)
        history, checkpoint = _saved_progress(folder, plan)
        team = _resumed_team(folder, plan) if checkpoint else None
        with _built(plan, saved.code, printer, trust, team) as (built, used):
            edits = saved.recorded_code().changes(used, plan.run.scenario == config.get("scenario"))
            if edits and not accept_code_changes:
                raise changed_code_error(folder.path, edits)
            if checkpoint:
                built.restore(folder, checkpoint)
                checkpoint.clear()  # It is as large as the buffers.
            else:
                built.start()
            if edits and built.step:
                built.evaluator.forget_best_score()
                history["earlier_code"].append({"until_step": built.step} | folder.read_description()["code"])
            with folder.restored_on_failure():
                folder.result.unlink(missing_ok=True)
                _write_documents(built, folder, saved.code, {"code": used.to_json(folder.path)} | history)
                return _train(built, folder)


def _saved_progress(folder: RunFolder, plan: Plan) -> tuple[dict[str, Any], dict[str, Any] | None]:
    """What `run.json` keeps from launch to launch, and the checkpoint to go on from."""
    if not folder.description.exists() or (checkpoint := load_checkpoint(folder)) is None:
        return {}, None
    if plan.run.steps <= checkpoint["step"] - int(plan.run.num_envs):
        raise UsageError(f"The run has taken {checkpoint['step']:,} steps; {plan.run.steps:,} is fewer.")
    with reading(folder.description):
        description = folder.read_description()
        _warn_of_other_versions(description["libraries"])
        history = {
            "libraries": description["libraries"],
            "earlier_code": [*description.get("earlier_code", ())],
        }
    return history, checkpoint


@contextmanager
def _built(
    plan: Plan, code: HeldCode, printer: Printer | None, trust: bool, resumed: Team | None = None
) -> Iterator[tuple[Run, CodeRecord]]:
    """The run, and the code that it uses."""
    config = resolved_config(plan.run, plan.agents)
    check_callbacks(plan.run)
    CodeRecord.of(code, named_code(config))  # Workers must start with all of it held.
    device = torch.device(plan.run.device)
    if device.type == "cuda" and (device.index or 0) >= torch.cuda.device_count():
        raise UsageError(
            f"device is {plan.run.device!r}, but torch finds {torch.cuda.device_count()} CUDA devices."
        )
    keep_freed_memory()
    with (
        make_env(plan.run, int(plan.run.num_envs)) as made,
        torch_threads(plan.run.torch_threads),
        own_streams(plan.run.seed, device) as env_seed,
    ):
        load = cache(partial(load_team, trust=trust))
        resumed = resumed and resumed.seated_in(made.spec)
        env = in_key_order(made, _trained_groups(plan, made.spec, resumed, load))
        team = build_team(plan.agents, env.spec, resumed, load)
        callbacks = build_callbacks(plan.run) + ([printer] if printer else [])
        with closing(Run(plan, env, env_seed, team, callbacks)) as run:
            if not resumed:
                copy_critics(run.learners, cache(partial(load_learners, trust=trust)))
            if printer:
                printer.show_plan(run)
            yield run, CodeRecord.of(code, named_code(config))


def _trained_groups(
    plan: Plan, spec: EnvSpec, resumed: Team | None, load: Callable[[str], Team]
) -> dict[AgentID, Group]:
    """For each agent that begins with saved weights, whose they are."""
    if resumed:
        return {agent: resumed.group_of(agent) for agent in spec.agents}
    groups = {}
    for agent, settings in plan.agents.items():
        source = getattr(settings, "source", "") or getattr(settings, "init_from", "")
        name = getattr(settings, "source_agent", "") or str(agent)
        if source and name in load(source).agents:
            groups[agent] = load(source).group_of(name)
    return groups


def _resumed_team(folder: RunFolder, plan: Plan) -> Team:
    """The checkpoint has all weights but the frozen ones, so only those need the policy file."""
    frozen = any(isinstance(settings, FrozenSettings) for settings in plan.agents.values())
    return read_team(folder, "last")[0] if frozen else described_team(folder)


def _write_documents(run: Run, folder: RunFolder, code: HeldCode, facts: dict[str, Any]) -> None:
    """Each is in the trust store before it is in the folder, so that a kill leaves a run that opens."""
    modules = code.module_paths()
    config = relocatable(
        resolved_config(with_objects_named(run.settings), run.plan.agents), folder.path, modules
    )
    description = describe_run(run.team, run.env) | facts
    description = relocatable(description, folder.path, modules, always=any(facts["code"].values()))
    for path, text, parse in (
        (folder.config, config_text(config), tomllib.loads),
        (folder.description, json.dumps(description, indent=1) + "\n", json.loads),
    ):
        record_as_own(parse(text), folder.path)
        write_text(path, text)


def _train(run: Run, folder: RunFolder) -> Result:
    run.train(folder)
    return Result(
        folder.path,
        run.step,
        run.seconds,
        run.evaluation,
        run.evaluator.manner.greedy,
        run.evaluator.compared,
        run.stopped_early,
        run.evaluator.standings.metrics,
    )


def _finished(folder: RunFolder) -> Result:
    """The result that a finished run has written."""
    logging.getLogger("marl_runtime").warning("The run in %s is finished already.", folder.path)
    with reading(folder.result):
        saved = json.loads(folder.result.read_bytes())
        compared = {key: x for key, x in saved.items() if key.startswith(("eval/greedy/", "eval/sampled/"))}
        standings = {key: x for key, x in saved.items() if key.startswith(STANDINGS_PREFIXES)}
        scores = {
            key: x for key, x in saved.items() if key.startswith("eval/") and key not in compared | standings
        }
        facts = saved["actions"] == "greedy", compared, saved.get("stopped_early", False), standings
        return Result(folder.path, saved["step"], saved["seconds"], scores, *facts)


def _default_folder(run: Run) -> Path:
    scenario = re.sub(r"\.py:\w+$", "", run.env.spec.name).rsplit("/", 1)[-1]
    algorithms = dict.fromkeys(group.settings.algo for group in run.team.groups)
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
