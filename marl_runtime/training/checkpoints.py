"""A run's checkpoints. The newest two are kept, so that a damaged one costs only the work between them."""

import logging
from pathlib import Path
from typing import Any

from marl_runtime.errors import RunError
from marl_runtime.training.migrations import format_1
from marl_runtime.training.run_folder import RunFolder, writing
from marl_runtime.training.tensor_files import read_tensors, write_tensors

_KEPT = 2


def _newest_first(folder: RunFolder) -> list[Path]:
    return sorted(folder.checkpoints.glob("step-*.pt"), reverse=True)


def save_checkpoint(folder: RunFolder, step: int, state: dict[str, Any]) -> None:
    write_tensors(folder.checkpoints / f"step-{step:014d}.pt", state)
    with writing(folder.checkpoints):
        for path in (*_newest_first(folder)[_KEPT:], *folder.checkpoints.glob("*.partial")):
            path.unlink()


def load_checkpoint(folder: RunFolder) -> dict[str, Any] | None:
    """The newest that can be read; None if the run never saved one."""
    damaged: dict[Path, RunError] = {}
    for path in _newest_first(folder):
        try:
            state = read_tensors(path, format_1.checkpoint)
        except RunError as error:
            damaged[path] = error
            continue
        for bad, reason in damaged.items():
            logging.getLogger("marl_runtime").warning("%s Going on from %s instead.", reason, path.name)
            with writing(bad):
                bad.replace(bad.with_suffix(".damaged"))
        return state
    if damaged:
        raise RunError(f"{' '.join(map(str, damaged.values()))} No checkpoint is left to resume from.")
    return None
