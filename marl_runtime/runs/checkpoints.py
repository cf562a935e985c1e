"""A run's checkpoints. The newest two are kept, so that a damaged one costs only the work between them."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from marl_runtime.errors import RunError
from marl_runtime.learners.base import Learner
from marl_runtime.runs.folder import RunFolder, writing
from marl_runtime.runs.migrations import format_1, learning
from marl_runtime.runs.tensor_files import read_tensors, write_tensors

_KEPT = 2


def _name(step: int) -> str:
    return f"step-{step:014d}.pt"


def _newest_first(folder: RunFolder) -> list[Path]:
    return sorted(folder.checkpoints.glob("step-*.pt"), reverse=True)


def save_checkpoint(folder: RunFolder, step: int, state: dict[str, Any]) -> None:
    write_tensors(folder.checkpoints / _name(step), state)
    with writing(folder.checkpoints):
        for path in (*_newest_first(folder)[_KEPT:], *folder.checkpoints.glob("*.partial")):
            path.unlink()


def load_checkpoint(folder: RunFolder) -> dict[str, Any] | None:
    """The newest that can be read; None if the run never saved one. `format` is that of its file."""
    errors = []
    for path in _newest_first(folder):
        try:
            state, notes = read_tensors(path, format_1.checkpoint)
        except RunError as error:
            errors.append(str(error))
            continue
        for error_text in errors:
            logging.getLogger("marl_runtime").warning("%s Going on from %s instead.", error_text, path.name)
        return state | {"format": notes["format"]}
    if errors:
        raise RunError(f"{' '.join(errors)} No checkpoint is left to resume from.")
    return None


def restore_learners(learners: Sequence[Learner], checkpoint: dict[str, Any]) -> None:
    for learner, saved in zip(learners, checkpoint["learners"], strict=True):
        learner.load_state_dict(
            learning.learner_state(saved, learner) if checkpoint["format"] == 1 else saved
        )


def set_damaged_aside(folder: RunFolder, step: int) -> None:
    """A run that goes on from `step` could not read the later ones, and must not keep them as its newest."""
    for path in _newest_first(folder):
        if path.name > _name(step):
            with writing(path):
                path.replace(path.with_suffix(".damaged"))
