"""Paths in `config.toml` and `run.json`. They are written relative to the run, so a project can be moved."""

import os
import secrets
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

REFERENCE_KEYS = (
    "scenario",
    "wrapper",
    "train_wrapper",
    "callbacks",
    "encoder",
    "function",
    "algo",
    "model",
    "critic",
    "mixer",
)
TRAINING_KEYS = ("train_wrapper", "callbacks")
"""Their code is never loaded to play a team."""
OPTION_TABLES = ("env", "eval_env", "callback_options")
"""They hold arguments for users' code, and no settings."""
FOLDER_KEYS = ("source", "init_from")
ORIGIN = "origin"
_WITHOUT_SETTINGS = (*OPTION_TABLES, ORIGIN, "code")

Document = Mapping[str, Any]


def named_code(document: Document) -> list[tuple[str, str]]:
    """The key and text of each setting that names code. A name with no colon is a built-in one, or wrong."""
    found: dict[tuple[str, str], None] = {}
    _changed(document, lambda key, text: found.setdefault((key, text)) or text)
    return [(key, text) for key, text in found if key in REFERENCE_KEYS and ":" in text]


def relocatable(
    document: Document, folder: Path, modules: Iterable[Path], always: bool = False
) -> dict[str, Any]:
    """`document` as it is written into `folder`. `modules` are where its `module:name`s were found.

    One with neither paths nor code gets no origin, unless `always`.
    """
    written = _with_paths(document, lambda path: relative_path(path, folder))
    if written == document and not named_code(document) and not always:
        return written
    # The id tells this run from a stranger's that has the very same settings.
    origin = {"folder": _as_text(folder.resolve()), "id": secrets.token_hex(16)}
    return written | {ORIGIN: origin | {"modules": [relative_path(path, folder) for path in modules]}}


def located(document: Document, folder: Path) -> dict[str, Any]:
    """The inverse of `relocatable`, for a document that now lies in `folder`."""
    if ORIGIN not in document:
        return dict(document)
    return _with_paths(document, lambda path: str(locate(path, document, folder)))


def locate(path: str | Path, document: Document, folder: Path) -> Path:
    """Beside the run, if the project came along; or else beside the place where the run was written."""
    here, there = (os.path.normpath(Path(x, path)) for x in (folder.resolve(), document[ORIGIN]["folder"]))
    return Path(here if os.path.exists(here) else there)


def import_folders(document: Document, folder: Path) -> list[Path]:
    """Where to import the document's `module:name`s from."""
    modules = [locate(path, document, folder) for path in document.get(ORIGIN, {}).get("modules", ())]
    return [module.parent for module in modules if module.exists()]


def relative_path(path: str | Path, folder: Path) -> str:
    try:
        return _as_text(Path(os.path.relpath(path, folder.resolve())))
    except ValueError:  # It is on another drive.
        return str(path)


def file_of(reference: str) -> str:
    """The path in `path/file.py:name`; empty for any other reference."""
    home = reference.strip().rpartition(":")[0]
    return home if home.endswith(".py") else ""


def _as_text(path: Path) -> str:
    """A path may hold bytes that are not text, which TOML cannot."""
    return os.fsencode(path.as_posix()).decode(errors="replace")


def _with_paths(document: Document, change: Callable[[str], str]) -> dict[str, Any]:
    def changed(key: str, text: str) -> str:
        if key in FOLDER_KEYS:
            return change(text)
        return f"{change(file)}:{text.rpartition(':')[2]}" if (file := file_of(text)) else text

    return _changed(document, changed)


def _changed(document: Document, change: Callable[[str, str], str]) -> dict[str, Any]:
    """With `change(key, text)` applied to each reference and each folder, at any depth."""

    def visit(key: str, value: Any) -> Any:
        if isinstance(value, Mapping):
            return {inner_key: visit(inner_key, inner) for inner_key, inner in value.items()}
        if type(value) in (list, tuple):
            return type(value)(visit(key, inner) for inner in value)
        is_named = isinstance(value, str) and value and key in (*REFERENCE_KEYS, *FOLDER_KEYS)
        return change(key, value) if is_named else value

    return {key: value if key in _WITHOUT_SETTINGS else visit(key, value) for key, value in document.items()}
