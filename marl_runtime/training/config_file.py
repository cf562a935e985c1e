"""Config files: TOML in, and the resolved config of a run out."""

import os
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import tomli_w

from marl_runtime.errors import UsageError
from marl_runtime.learners.settings import AgentSettings
from marl_runtime.training.config import RunSettings, anchored
from marl_runtime.training.migrations import FORMAT, format_1, migrated
from marl_runtime.training.run_folder import RunFolder


def read_toml(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise UsageError(f"{path} is not UTF-8 text, which TOML requires. Save it as UTF-8.") from None
    except tomllib.TOMLDecodeError as error:
        raise UsageError(f"{path} is not valid TOML: {error}.") from None


def read_settings(path: Path, of_run: bool = False) -> dict[str, Any]:
    """A config file in the present format. One that is not known to be `of_run` may still be a run's copy."""
    document = read_toml(path)
    found = document.pop("format", 1 if of_run or format_1.wrote_config(document) else FORMAT)
    return migrated(document, found, format_1.config, path)


def read_run_config(folder: RunFolder) -> dict[str, Any]:
    """A run's own config, as a layer for `make_config`."""
    return anchored(read_settings(folder.config, of_run=True), folder.path.resolve())


def read_config(config: str | os.PathLike[str] | Mapping[str, Any] | None) -> dict[str, Any]:
    """A layer for `make_config`. A file's paths are taken from its own folder, where they exist there."""
    if config is None or isinstance(config, Mapping):
        return dict(config or {})
    path = Path(config).expanduser()
    return anchored(read_settings(path), path.resolve().parent)


def resolved_toml(run: RunSettings, agents: Mapping[str, AgentSettings]) -> str:
    """Every setting of every agent, so that the file repeats the run whatever the defaults become."""
    tables = {name: settings.model_dump() for name, settings in agents.items()}
    first, *rest = tables.values()
    common = {key: value for key, value in first.items() if all(table.get(key) == value for table in rest)}
    own = {name: {k: v for k, v in table.items() if k not in common} for name, table in tables.items()}
    document = {"format": FORMAT} | run.model_dump(exclude={"env"}) | common
    document["env"] = {key: "None" if value is None else _plain(key, value) for key, value in run.env.items()}
    document["agents"] = {name: table for name, table in own.items() if table}
    return tomli_w.dumps(document)


def _plain(key: str, value: Any) -> Any:
    value = value.item() if isinstance(value, np.generic) else value
    try:
        tomli_w.dumps({key: value})
    except TypeError:
        raise UsageError(
            f"The env option {key!r} is a {type(value).__name__}, which a run's config.toml cannot record. "
            "Build the env in a function, and pass that function as the scenario."
        ) from None
    return value
