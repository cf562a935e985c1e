"""Users' own code, named as `module:name` or `path/file.py:name`."""

import hashlib
import sys
import traceback
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Any

from marl_runtime.errors import UsageError, unknown_name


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
                f"can import it. Move it to a file, and write file.py:{name} for {text} in the run's "
                "config.toml and run.json."
            )
        if not hasattr(found, part):
            public = [key for key in dir(found) if not key.startswith("_")]
            raise UsageError(f"In {home}: {unknown_name('name', part, public)}")
        found = getattr(found, part)
    return found


def absolute_reference(text: str, base: Path) -> str:
    """`text` with a relative file taken from the folder `base`. Any other text is returned as it is."""
    home, _, name = text.strip().rpartition(":")
    if not home.endswith(".py"):
        return text
    return f"{(base / Path(home).expanduser()).resolve()}:{name}"


def load_module(name: str) -> ModuleType:
    """Import an installed module, or one in the working directory."""
    _make_importable(Path.cwd())
    try:
        return import_module(name)
    except Exception as error:
        raise _import_failure(f"module {name!r}", error) from error


def _load_file(path: Path) -> ModuleType:
    """Run a file once per version of its text, as a module whose name is the same in every process."""
    try:
        source = path.read_bytes()
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}.") from error
    name = f"_marl_file_{hashlib.sha256(bytes(path) + source).hexdigest()[:16]}"
    if name in sys.modules:
        return sys.modules[name]
    _make_importable(path.parent)
    module = sys.modules[name] = ModuleType(name)
    module.__file__ = str(path)
    try:
        exec(compile(source, path, "exec"), module.__dict__)
    except BaseException as error:
        del sys.modules[name]
        if isinstance(error, KeyboardInterrupt):
            raise
        raise _import_failure(str(path), error) from error
    return module


def _make_importable(folder: Path) -> None:
    # Last on the path, so that a user's file never hides an installed package.
    if str(folder) not in sys.path:
        sys.path.append(str(folder))


def _import_failure(what: str, error: BaseException) -> UsageError:
    frames = [
        frame
        for frame in traceback.extract_tb(error.__traceback__)
        if frame.filename != __file__ and "importlib" not in frame.filename
    ]
    place = f" ({frames[-1].filename}, line {frames[-1].lineno})" if frames else ""
    return UsageError(f"Cannot import {what}: {type(error).__name__}: {error}{place}")
