"""Env options that TOML has no form for, such as tuples. A file holds them as `{ python = "(1, 2)" }`."""

import ast
import tomllib
from typing import Any

import tomli_w

from marl_runtime.errors import UsageError

_KEY = "python"
_WORDS = {"true": True, "false": False, "inf": float("inf"), "nan": float("nan")}


class _WordsAsValues(ast.NodeTransformer):
    def visit_Name(self, node: ast.Name) -> ast.AST:
        return ast.Constant(_WORDS[node.id.lower()]) if node.id.lower() in _WORDS else node


def parse_literal(text: str) -> Any:
    """A Python literal, which may hold inf, nan, true and false. Raises ValueError, and never runs code."""
    try:
        return ast.literal_eval(_WordsAsValues().visit(ast.parse(text.strip(), mode="eval")))
    except (SyntaxError, TypeError, MemoryError, RecursionError) as error:
        raise ValueError(text) from error


def options_to_toml(options: dict[str, Any]) -> dict[str, Any]:
    """What to write so that each option is read back with the same type in every part."""
    return {key: _to_toml(key, value) for key, value in options.items()}


def _to_toml(key: str, value: Any) -> Any:
    if value is None:
        return "None"
    for written in (value, {_KEY: repr(value)}):
        try:
            if _is_same(
                with_literals(tomllib.loads(tomli_w.dumps({"x": written}).encode().decode())["x"]), value
            ):
                return written
        except (TypeError, ValueError, AttributeError):
            continue
    raise UsageError(
        f"The env option {key!r} is a {type(value).__name__}, {repr(value)[:80]}, which a run's config.toml "
        "cannot record. Options may be numbers, text, None, and lists, tuples, sets and dicts of those. "
        "For anything else, build the env in a function, and pass that function as the scenario."
    )


def is_literal(table: dict[str, Any]) -> bool:
    return table.keys() == {_KEY} and isinstance(table[_KEY], str)


def with_literals(value: Any) -> Any:
    """A part of a TOML document, with each `{ python = "..." }` replaced by its value."""
    if isinstance(value, list):
        return [with_literals(inner) for inner in value]
    if not isinstance(value, dict):
        return value
    if not is_literal(value):
        return {key: with_literals(inner) for key, inner in value.items()}
    try:
        return parse_literal(value[_KEY])
    except ValueError:
        raise UsageError(f"{value[_KEY]!r} is not a Python literal, such as (1, 2).") from None


def _is_same(one: Any, other: Any) -> bool:
    """Equal in type and value throughout. An env may go by the order of a dict, so that counts too."""
    if type(one) is not type(other):
        return False
    if isinstance(one, dict):
        return _is_same(list(one.items()), list(other.items()))
    if isinstance(one, set):
        return _is_same(sorted(one, key=repr), sorted(other, key=repr))
    if isinstance(one, list | tuple):
        return len(one) == len(other) and all(map(_is_same, one, other))
    return repr(one) == repr(other)
