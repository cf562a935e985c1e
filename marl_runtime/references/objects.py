"""Names for the Python objects that callers pass in place of references, so that a config can hold them."""

import dis
import inspect
import re
import sys
import uuid
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from hashlib import sha256
from itertools import islice
from pathlib import Path
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from marl_runtime.errors import UsageError

_UNNAMED_PREFIX = "unnamed_"
_unnamed: dict[str, Any] = {}
_MOST_PIECES, _DEEPEST = 100_000, 40


@dataclass(frozen=True)
class Outline:
    """What an object is made of, in a form that is the same in every process."""

    identity: str
    """A digest of its instructions, and of the values that it has captured."""
    instructions: str
    modules: list[str]
    """Those that it takes functions and classes from."""


def reference_to(value: Any) -> str:
    """A name for `load_reference`. It holds in any process if `value` can be imported, else in this one."""
    if module := _home(value):
        name = value.__qualname__
        file = getattr(module, "__file__", None)
        # Importing the main script again would start its training again.
        if file is None or module.__name__ == "__main__" or module.__package__ or "site-packages" in file:
            return f"{module.__name__}:{name}"
        return f"{Path(inspect.getfile(module)).resolve()}:{name}"
    stem = f"{_UNNAMED_PREFIX}{outline(value).identity}_"
    known = (key for key, other in _unnamed.items() if other is value and key.startswith(stem))
    key = next(known, stem + uuid.uuid4().hex)
    _unnamed[key] = value
    return f"{__name__}:{key}"


def comparable_reference(text: str) -> str:
    """The same text for objects that are made alike, such as one lambda in the launch of each seed."""
    return re.sub(rf"{__name__}:{_UNNAMED_PREFIX}(\w+)_\w+", r"unnamed-\1", text)


def outline(value: Any) -> Outline:
    pieces = list(islice(_pieces(value, {}, _DEEPEST), _MOST_PIECES))
    instructions = [piece for piece in pieces if piece[0] == "code"]
    identity, code = (sha256(ascii(each).encode()).hexdigest() for each in (pieces, instructions))
    return Outline(identity[:12], code, [text for kind, text in pieces if kind == "module"])


def is_unnamed(reference: str) -> bool:
    return reference.startswith(f"{__name__}:")


def lives_in_this_process(reference: str) -> bool:
    return is_unnamed(reference) or reference.startswith("__main__:")


def _home(value: Any) -> ModuleType | None:
    """The module that has `value` under its own name."""
    module = sys.modules.get(getattr(value, "__module__", ""))
    return module if module and getattr(module, getattr(value, "__qualname__", ""), None) is value else None


def _pieces(value: Any, seen: dict[int, Any], depth: int) -> Iterator[tuple[str, str]]:
    if value is None or isinstance(value, str | bytes | int | float | complex | np.generic):
        yield "value", repr(value)
    elif isinstance(value, ModuleType):
        yield "module", value.__name__
    elif callable(value) and (home := _home(value)) and home.__name__ != "__main__":
        yield from [("module", home.__name__), ("value", value.__qualname__)]
    elif isinstance(value, CodeType):
        yield "code", ascii((value.co_code, value.co_names))
        for constant in value.co_consts:
            yield from (("code", text) for _, text in _pieces(constant, seen, depth))
    elif id(value) not in seen and depth:
        seen[id(value)] = value
        for part in _parts(value):
            yield from _pieces(part, seen, depth - 1)


def _parts(value: Any) -> list[Any]:
    if isinstance(value, FunctionType):
        return [value.__code__, _captured(value)]
    if isinstance(value, type):
        members = {k: x for k, x in vars(value).items() if callable(x) or not k.startswith("__")}
        return [value.__name__, value.__bases__, members]
    if isinstance(value, partial):
        return [value.func, value.args, value.keywords]
    if isinstance(value, MethodType):
        return [value.__func__, value.__self__]
    if isinstance(value, Mapping):
        # Runs that differ only in their seed belong together, also where the env is given it.
        return [item for item in value.items() if item[0] != "seed"]
    if isinstance(value, list | tuple):
        return list(value)
    if isinstance(value, set | frozenset):
        return sorted(value, key=repr)
    if isinstance(value, np.ndarray):
        return [value.shape, value.tobytes()]
    if hasattr(value, "__dict__"):
        return [type(value), vars(value), getattr(value, "__wrapped__", None)]
    return [re.sub(r"0x[0-9a-fA-F]+", "", repr(value))]


def _captured(function: FunctionType) -> dict[str, Any]:
    """The defaults, and the outer and global variables that the function reads."""
    found = {
        name: x.default
        for name, x in inspect.signature(function).parameters.items()
        if x.default is not x.empty
    }
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # It has not been assigned yet.
            found[name] = cell.cell_contents
    blocks = [function.__code__]
    for block in blocks:
        blocks += [inner for inner in block.co_consts if isinstance(inner, CodeType)]
        read = (x.argval for x in dis.get_instructions(block) if x.opname in ("LOAD_GLOBAL", "LOAD_NAME"))
        found |= {name: function.__globals__[name] for name in read if name in function.__globals__}
    return found


def __getattr__(name: str) -> Any:
    if not name.startswith(_UNNAMED_PREFIX):
        raise AttributeError(name)
    if name not in _unnamed:
        raise UsageError(
            "This run was given a Python object that cannot be imported, such as a lambda. Pass the "
            "scenario again, as in resume(run, scenario=...) or --set scenario=file.py:name. Name any other "
            "object as file.py:name in the run's config.toml and run.json."
        )
    return _unnamed[name]
