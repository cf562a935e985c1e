"""What evaluation, crossplay and rendering need from a run folder: its settings, and its env again."""

import os
from collections.abc import Mapping
from typing import Any, TypeAlias

from marl_runtime.training.config import RunSettings, make_config
from marl_runtime.training.config_file import read_config
from marl_runtime.training.run_folder import RunFolder

Folder: TypeAlias = str | os.PathLike[str]


def saved_settings(run: Folder, env_options: Mapping[str, Any] | None = None) -> RunSettings:
    """The run's settings, with `env_options` laid over those that it was trained with."""
    folder = RunFolder(run)
    folder.read_description()
    settings = make_config(read_config(folder.config), {"env": env_options or {}}).run
    if env_options and settings.compiled:
        # The compiled env may not cover the new options.
        return settings.model_copy(update={"compiled": "auto"})
    return settings
