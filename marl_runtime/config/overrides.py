"""Settings typed on a command line as KEY=VALUE."""

import logging
import re
import tomllib
from collections.abc import Iterable
from typing import Any

from marl_runtime.config.literals import parse_literal
from marl_runtime.errors import UsageError
from marl_runtime.runs.origins import OPTION_TABLES

_KEY_PART = re.compile(r""""([^"]*)"|'([^']*)'|([^.]+)""")
_PYTHON_WORDS = {"True": True, "TRUE": True, "False": False, "FALSE": False, "None": None}
_GROUPED_DIGITS = re.compile(r"[1-9]\d{0,2}(\.\d{3})+")
_NUMBERS_WITH_COMMAS = re.compile(r"[-+.\d][-+.\deE]*(\s*,\s*[-+.\deE]*)+")
_SWITCHES = {"yes": "true", "on": "true", "no": "false", "off": "false"}


def parse_assignments(assignments: Iterable[str]) -> dict[str, Any]:
    """`["lr=3e-4", "agents.speaker_*.hidden=[16]"]` as the nested tables of a config file."""
    tables: dict[str, Any] = {}
    for assignment in assignments:
        key, equals, text = assignment.partition("=")
        if not equals or not key.strip(" ."):
            raise UsageError(f"Expected KEY=VALUE, such as lr=3e-4, but found {assignment!r}.")
        is_option = _parts(key)[0] in OPTION_TABLES
        assign(
            tables,
            key,
            _parse_option(key.strip(), text.strip()) if is_option else _parse_setting(text.strip()),
        )
    return tables


def assign(tables: dict[str, Any], dotted_key: str, value: Any) -> None:
    """Set `a.b.c` in nested tables. Quotes protect a part that holds a dot."""
    *path, name = _parts(dotted_key)
    for part in path:
        tables = tables.setdefault(part, {})
        if not isinstance(tables, dict):
            raise UsageError(f"{dotted_key!r} treats {part!r} as a table, but it is set to {tables!r}.")
    tables[name] = value


def _parts(dotted_key: str) -> list[str]:
    return ["".join(groups) for groups in _KEY_PART.findall(dotted_key.strip())]


def _parse_setting(text: str) -> Any:
    """1.000 may be a thousand. As text it passes for a real number, but not for a whole one."""
    return text if _GROUPED_DIGITS.fullmatch(text) else _parse_value(text)


def _parse_option(key: str, text: str) -> Any:
    """Nothing checks an option's type, and any text is true. So what may not be meant as text is refused."""
    if (value := _parse_value(text)) is not text:
        return value
    word, as_text = text.lower(), f"""For the text, write {key}='"{text}"'."""
    if word in _SWITCHES:
        raise UsageError(f"{key}={text} would reach the env as text. Write {_SWITCHES[word]}. {as_text}")
    if _NUMBERS_WITH_COMMAS.fullmatch(text):
        raise UsageError(f"{key}={text} is neither a number nor a list, such as [1, 2] or (1, 2). {as_text}")
    if text.startswith(("(", "[", "{")) or word in ("true", "false") or re.fullmatch(r"[-+]?\d+\.?", text):
        try:
            return parse_literal(text)
        except ValueError:
            raise UsageError(
                f"Cannot read {key}={text}. Numbers have no leading zeros, and text within brackets needs "
                f"""quotes that the shell keeps, as in {key}='["a", "b"]'. {as_text}"""
            ) from None
    if word in ("none", "null", "nil"):
        logging.getLogger("marl_runtime").warning("%s is the text %r. For no value, write None.", key, text)
    return text


def _parse_value(text: str) -> Any:
    if text in _PYTHON_WORDS:
        return _PYTHON_WORDS[text]
    try:
        # TOML wants a digit before the point, which people leave out.
        return tomllib.loads("value = " + re.sub(r"^(-?)\.(?=\d)", r"\g<1>0.", text))["value"]
    except tomllib.TOMLDecodeError:
        return text  # The shell has removed a string's quotes.
