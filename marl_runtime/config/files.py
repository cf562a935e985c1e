"""Config files: TOML in, and the resolved config of a run out."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import tomli_w

from marl_runtime.config.layers import SELF_PLAY_KEYS, RunSettings, anchored
from marl_runtime.config.literals import options_to_toml, with_literals
from marl_runtime.errors import UsageError
from marl_runtime.learners.settings import AgentSettings
from marl_runtime.runs.folder import RunFolder, read_toml, reading
from marl_runtime.runs.migrations import FORMAT, format_1, migrated
from marl_runtime.runs.origins import OPTION_TABLES, ORIGIN, located
from marl_runtime.runs.trust import require_own

# Left out while empty, so that runs from before these settings existed compare equal.
_ONLY_IF_USED = (
    "best_metric",
    "train_wrapper",
    "callbacks",
    "callback_options",
    "eval_env",
    "self_play",
    "keep_policies",
)


def read_settings(path: Path, of_run: bool = False) -> dict[str, Any]:
    """A config file in the present format. One that is not known to be `of_run` may still be a run's copy."""
    with reading(path):
        document = located(read_toml(path), path.parent)
    document.pop(ORIGIN, None)
    found = document.pop("format", 1 if of_run or format_1.wrote_config(document) else FORMAT)
    return with_options_read(migrated(document, found, format_1.config, path))


def read_run_config(folder: RunFolder) -> dict[str, Any]:
    """A run's own config, as a layer for `make_config`."""
    return anchored(read_settings(folder.config, of_run=True), folder.path.resolve())


def read_config(
    config: str | os.PathLike[str] | Mapping[str, Any] | None, trust: bool = False
) -> dict[str, Any]:
    """A layer for `make_config`. A file's paths are taken from its own folder, where they exist there."""
    if config is None or isinstance(config, Mapping):
        return dict(config or {})
    path = Path(config).expanduser()
    home = RunFolder(path.parent)
    if not trust and home.description.exists() and path.name.lower() == home.config.name:
        require_own(home.written_documents()[:1], home.path)
    return anchored(read_settings(path), path.resolve().parent)


def scenario_and_config(scenario: Any, config: Any) -> tuple[Any, Any]:
    """A TOML file in the scenario's place is the config."""
    if not (
        isinstance(scenario, str | os.PathLike) and os.fspath(scenario).strip().lower().endswith(".toml")
    ):
        return scenario, config
    if config is not None:
        raise UsageError(f"There are two configs: {scenario} and {config}. Keep one.")
    return None, Path(os.fspath(scenario).strip())


def with_options_read(layer: dict[str, Any]) -> dict[str, Any]:
    """Only options may be literals. Elsewhere one could spell a name that the check of trust has not seen."""
    tables = {name: layer[name] for name in OPTION_TABLES if isinstance(layer.get(name), dict)}
    return layer | {
        name: {key: with_literals(x) for key, x in table.items()} for name, table in tables.items()
    }


def resolved_config(run: RunSettings, agents: Mapping[Any, AgentSettings]) -> dict[str, Any]:
    """Every setting of every agent, so that the file repeats the run whatever the defaults become."""
    tables = {str(name): _written(settings) for name, settings in agents.items()}
    first, *rest = tables.values()
    common = {key: value for key, value in first.items() if all(table.get(key) == value for table in rest)}
    own = {name: {k: v for k, v in table.items() if k not in common} for name, table in tables.items()}
    unused = {key for key in _ONLY_IF_USED if not getattr(run, key)}
    unused |= set(() if run.self_play else SELF_PLAY_KEYS)
    unused -= {"keep_policies"} if run.self_play else set()
    document = {"format": FORMAT} | {key: x for key, x in run if key not in {"env", *unused}} | common
    return document | {"env": run.env, "agents": {name: table for name, table in own.items() if table}}


def _written(settings: AgentSettings) -> dict[str, Any]:
    """A user's own setting may be a path, a member of an enum, or None, which TOML has no word for."""
    return {key: "None" if x is None else x for key, x in settings.model_dump(mode="json").items()}


def config_text(document: Mapping[str, Any]) -> str:
    tables = {key: options_to_toml(document[key]) for key in ("env", "eval_env") if key in document}
    if by_callback := document.get("callback_options"):
        tables["callback_options"] = {name: options_to_toml(each) for name, each in by_callback.items()}
    return tomli_w.dumps({**document, **tables})
