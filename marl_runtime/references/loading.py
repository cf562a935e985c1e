"""Users' own code, named as `module:name` or `path/file.py:name`."""

import traceback
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Any

from marl_runtime.errors import UsageError, unknown_name
from marl_runtime.references import holding as user_code
from marl_runtime.references.sources import is_users


def load_reference(text: str) -> Any:
    """The object that `text` names. The name may be dotted, as in `file.py:Class.method`."""
    home, _, name = text.strip().rpartition(":")
    if not home or not name:
        raise UsageError(f"Expected 'module:name' or 'path/file.py:name', found {text!r}.")
    found: Any = _load_file(Path(home).expanduser().resolve()) if home.endswith(".py") else load_module(home)
    for part in name.split("."):
        if home == "__main__" and not hasattr(found, part):
            raise UsageError(
                f"{name!r} was defined in the script or notebook that started the run, so no other program "
                f"can import it. Move it to a file. If it is the scenario, give that: "
                f"--set scenario=file.py:{name}. Name anything else so in the run's config.toml and run.json."
            )
        if not hasattr(found, part):
            public = [key for key in dir(found) if not key.startswith("_")]
            raise UsageError(f"In {home}: {unknown_name('name', part, public)}")
        found = getattr(found, part)
    return found


def short_name(reference: str) -> str:
    """The name without its file or module, which stays the same when the file is copied or moved."""
    return reference.rpartition(":")[2]


def absolute_reference(text: str, base: Path) -> str:
    """`text` with a relative file taken from the folder `base`. Any other text is returned as it is."""
    home, _, name = text.strip().rpartition(":")
    if not home.endswith(".py"):
        return text
    return f"{(base / Path(home).expanduser()).resolve()}:{name}"


def load_module(name: str) -> ModuleType:
    """Import an installed module, or one in the working directory."""
    with user_code.holding_code(separately=False) as code:
        code.add_folders(Path.cwd())
        code.add_module(name)
        return _import(name, f"module {name!r}")


def _load_file(path: Path) -> ModuleType:
    with user_code.holding_code(separately=False) as code:
        try:
            name = code.add_file(path)
        except OSError as error:
            raise UsageError(f"Cannot read {path}: {error.strerror}.") from error
        return _import(name, str(path))


def _import(name: str, what: str) -> ModuleType:
    try:
        return import_module(name)
    except (Exception, SystemExit) as error:
        raise failure_in(f"Cannot import {what}", error) from error


def failure_in(what: str, error: BaseException) -> UsageError:
    """`error` in one line, with the place in users' code that it came from."""
    frames = [
        frame
        for frame in traceback.extract_tb(error.__traceback__)
        if is_users(frame.filename) and "importlib" not in frame.filename
    ]
    place = f" ({frames[-1].filename}, line {frames[-1].lineno})" if frames else ""
    return UsageError(f"{what}: {type(error).__name__}: {error}{place}")
