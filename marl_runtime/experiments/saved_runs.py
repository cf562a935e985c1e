"""Finding run folders, and reading their settings."""

import os
import re
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any, TypeAlias

from marl_runtime.compiled.options import check_flag
from marl_runtime.config.files import read_run_config
from marl_runtime.config.layers import RunSettings, make_config
from marl_runtime.errors import UsageError
from marl_runtime.experiments.outputs import readable
from marl_runtime.references.objects import comparable_reference
from marl_runtime.runs.folder import RunFolder

Folder: TypeAlias = str | os.PathLike[str]
Scenario: TypeAlias = str | Callable[..., Any]

NO_BEARING_ON_RESULTS = ("workers", "threads", "timeout", "checkpoint_seconds")


def find_runs(folders: Iterable[Folder], policies: bool = False) -> dict[str, Path]:
    """Each run in or under the folders, once, named by its path below the folder that holds them all.

    With `policies`, a run's policy file counts as a run.
    """
    found: dict[Path, Path] = {}
    for folder in folders:
        top = Path(os.path.abspath(Path(folder).expanduser()))
        if not policies:
            RunFolder(top).require_whole_run()
        runs = [top] if RunFolder(top).named_policy else _runs_under(top)
        if not runs:
            reason = "no folder in it has a config.toml and a run.json" if top.is_dir() else "no such folder"
            raise UsageError(f"Found no run in {folder}: {reason}.")
        for run in runs:
            found.setdefault(run.resolve(), run)
    if not found:
        raise UsageError("Name at least one folder of runs.")
    root = os.path.commonpath([run.parent for run in found.values()])
    return {readable(run.relative_to(root)): run for run in found.values()}


def _runs_under(top: Path) -> list[Path]:
    runs, seen = [], set()
    for parent, children, _ in os.walk(top, followlinks=True):
        folder, real = RunFolder(parent), os.path.realpath(parent)
        is_run = folder.config.is_file() and folder.description.is_file()
        runs += [folder.path] * is_run
        visible = (child for child in children if not child.startswith("."))
        children[:] = [] if is_run or real in seen else sorted(visible, key=natural_order)
        seen.add(real)
    return runs


def natural_order(text: str) -> list[Any]:
    """A sort key that puts run2 before run10."""
    return [int(part) if index % 2 else part for index, part in enumerate(re.split(r"([0-9]+)", text))]


def saved_settings(
    run: Folder,
    env_options: Mapping[str, Any] | None = None,
    scenario: Scenario | None = None,
    compiled: bool | None = None,
    drop_options: bool = False,
) -> RunSettings:
    """The run's settings, with `env_options` laid over its own, and the others in the place of its own."""
    folder = RunFolder(run)
    folder.read_description()
    changes = {"env": env_options or {}} | ({"scenario": scenario} if scenario else {})
    dropped: dict[str, Any] = {"env": {}, "eval_env": {}} if drop_options else {}
    settings = make_config(read_run_config(folder) | dropped, changes).run
    if compiled is not None:
        return settings.model_copy(update={"compiled": check_flag("compiled", compiled)})
    if (env_options or scenario or drop_options) and settings.compiled:
        # The compiled env may not cover the new scenario or options.
        return settings.model_copy(update={"compiled": "auto"})
    return settings


def value_text(value: Any) -> str:
    """The same text however the value was spelt: 2e6 is 2000000, and [64, 64] is 64x64."""
    if isinstance(value, Mapping):
        return ",".join(f"{key}={value_text(inner)}" for key, inner in sorted(value.items(), key=repr))
    if isinstance(value, str):
        return comparable_reference(value)
    if isinstance(value, set):
        return value_text(sorted(value, key=repr))
    if isinstance(value, list | tuple):
        parts = [
            f"({value_text(x)})" if isinstance(x, list | tuple | Mapping) else value_text(x) for x in value
        ]
        return ("x" if all(type(x) is int for x in value) else "+").join(parts)
    if isinstance(value, bool):
        return str(value).lower()
    return str(int(value) if isinstance(value, float) and value.is_integer() and abs(value) < 1e16 else value)


def comparable_settings(config: Mapping[str, Any], text: Callable[[Any], str] = value_text) -> dict[str, str]:
    """A resolved `config.toml` as a text for each setting, such as "speaker_0: 16, listener_0: 64"."""
    settings = {key: text(value) for key, value in config.items() if key not in ("format", "env", "agents")}
    settings |= {f"env.{key}": text(value) for key, value in sorted(config.get("env", {}).items())}
    tables = config.get("agents", {})
    for key in dict.fromkeys(key for table in tables.values() for key in table):
        own = {agent: text(table[key]) for agent, table in tables.items() if key in table}
        own = {agent: value for agent, value in own.items() if value}
        families: dict[str, list[str]] = {}
        for agent in tables:
            families.setdefault(agent.rstrip("0123456789"), []).append(agent)
        parts = []
        for stem, agents in families.items():
            if len(agents) > 1 and len({own.get(agent) for agent in agents}) == 1 and agents[0] in own:
                parts.append(f"{stem}*: {own[agents[0]]}")
            else:
                parts += [f"{agent}: {own[agent]}" for agent in agents if agent in own]
        settings[key] = ", ".join(parts)
    return settings
