"""Settings typed on a command line as KEY=VALUE."""

import re
import tomllib
from collections.abc import Iterable
from typing import Any

from marl_runtime.errors import UsageError

_KEY_PART = re.compile(r""""([^"]*)"|'([^']*)'|([^.]+)""")
_PYTHON_WORDS = {"True": True, "TRUE": True, "False": False, "FALSE": False, "None": None}


def parse_assignments(assignments: Iterable[str]) -> dict[str, Any]:
    """`["lr=3e-4", "agents.speaker_*.hidden=[16]"]` as the nested tables of a config file."""
    tables: dict[str, Any] = {}
    for assignment in assignments:
        key, equals, text = assignment.partition("=")
        if not equals or not key.strip(" ."):
            raise UsageError(f"Expected KEY=VALUE, such as lr=3e-4, but found {assignment!r}.")
        assign(tables, key, _parse_value(text.strip()))
    return tables


def assign(tables: dict[str, Any], dotted_key: str, value: Any) -> None:
    """Set `a.b.c` in nested tables. Quotes protect a part that holds a dot."""
    *path, name = ["".join(groups) for groups in _KEY_PART.findall(dotted_key.strip())]
    for part in path:
        tables = tables.setdefault(part, {})
        if not isinstance(tables, dict):
            raise UsageError(f"{dotted_key!r} treats {part!r} as a table, but it is set to {tables!r}.")
    tables[name] = value


def _parse_value(text: str) -> Any:
    if text in _PYTHON_WORDS:
        return _PYTHON_WORDS[text]
    try:
        # TOML wants a digit before the point, which people leave out.
        return tomllib.loads("value = " + re.sub(r"^(-?)\.(?=\d)", r"\g<1>0.", text))["value"]
    except tomllib.TOMLDecodeError:
        return text  # The shell has removed a string's quotes.
