"""From argv to flags, by the old tools' rules: prefixes work, switches take no value, strays are dropped."""

import logging
import math
import sys
from argparse import SUPPRESS, ArgumentParser, ArgumentTypeError, Namespace
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from difflib import get_close_matches
from functools import partial
from typing import TYPE_CHECKING, Any, NoReturn

from marl_runtime.cli.errors import clean_arguments
from marl_runtime.cli.marlbenchmark.flags import (
    OFF_POLICY_FLAGS,
    ON_POLICY,
    ON_POLICY_FLAGS,
    OUR_NAMES,
    Flag,
)
from marl_runtime.errors import UsageError, unknown_name

if TYPE_CHECKING:
    from marl_runtime.envs.particles.forks import Fork

warn = logging.getLogger("marl_runtime").warning
_LARGEST_WHOLE = 2**63 - 1


@dataclass(frozen=True)
class Flags:
    """Each flag is an attribute: its typed value, or else its default."""

    table: Mapping[str, Flag]
    typed: dict[str, Any]
    """A fork's own flags are here too, and the defaults that it has changed."""
    fork: "Fork | None" = None
    fork_arguments: dict[str, Any] = field(default_factory=dict)
    """The `args` that the fork's own script would have made of the command line."""

    def __getattr__(self, name: str) -> Any:
        if name not in self.table:
            raise AttributeError(name)
        return self.typed.get(name, self.table[name].default)

    @property
    def on_policy(self) -> bool:
        return self.algorithm_name in ON_POLICY

    def as_dict(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self.table}


class Parser(ArgumentParser):
    def __init__(self, **options: Any) -> None:
        super().__init__(add_help=False, **options)

    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message[0].upper()}{message[1:]}.")


def family_flags(algorithm: str) -> dict[str, Flag]:
    return ON_POLICY_FLAGS if algorithm in ON_POLICY else OFF_POLICY_FLAGS


def new_options(description: str) -> Parser:
    """For options that the old tools lack. They are read apart, so that no old prefix becomes ambiguous."""
    usage = "%(prog)s --algorithm_name NAME [FLAGS]"
    parser = Parser(usage=usage, description=description, allow_abbrev=False)
    parser.add_argument("-h", "--help", action="store_true", help="with --algorithm_name: list its flags")
    parser.add_argument("--results_dir", metavar="DIR", help="the folder in which MPE/ is made")
    return parser


def read_options(parser: Parser, argv: Sequence[str]) -> tuple[Namespace, list[str]]:
    """The new options, and what is left for `read_flags`."""
    if "\r" in argv:
        warn(
            "The calling script has CRLF line ends. If it continues this command with a backslash, "
            "the shell has dropped the lines after it: save it with LF."
        )
    options, rest = parser.parse_known_args(clean_arguments(list(argv)))
    if options.help:
        print(parser.format_help(), _flag_help(_named_algorithm(rest)), sep="\n")
        sys.exit(0)
    return options, rest


def read_flags(
    words: Sequence[str], default_algorithm: str | None = None, also: Mapping[str, Flag] | None = None
) -> Flags:
    algorithm = named_algorithm(words, default_algorithm)
    table = {**family_flags(algorithm), **(also or {})}
    return Flags(table, typed_flags(flag_parser(table), words, table, algorithm))


def typed_flags(
    parser: Parser, words: Sequence[str], table: Mapping[str, Flag], algorithm: str
) -> dict[str, Any]:
    found, strays = parser.parse_known_args(words)
    if refused := [name for name in vars(found) if name in table and table[name].refused]:
        raise UsageError(" ".join(f"--{name} is refused: {table[name].meaning}." for name in refused))
    _warn_of_strays(strays, table, algorithm)
    return vars(found) | {"algorithm_name": algorithm}


def named_algorithm(words: Sequence[str], default: str | None = None) -> str:
    algorithm = _named_algorithm(words) or default
    if algorithm is None:
        raise UsageError(
            "--algorithm_name is needed: it decides what the other flags mean. Left out, it was rmatd3 in "
            f"the off-policy tool and mappo in the on-policy one. Known: {', '.join(OUR_NAMES)}."
        )
    return algorithm


def value_of(name: str, words: Sequence[str]) -> str | None:
    """One flag's text, read ahead of the others."""
    parser = Parser()
    parser.add_argument(f"--{name}", dest="value")
    return parser.parse_known_args(words)[0].value


def _named_algorithm(words: Sequence[str]) -> str | None:
    written = value_of("algorithm_name", words)
    if written is None:
        return None
    names = {known.replace("_", ""): known for known in OUR_NAMES}
    name = written.strip().lower().replace("-", "").replace("_", "")
    if name not in names:
        raise unknown_name("algorithm", written, OUR_NAMES)
    return names[name]


def flag_parser(table: Mapping[str, Flag], *parents: ArgumentParser) -> Parser:
    """It also knows the flags of `parents` that `table` lacks."""
    parser = Parser(argument_default=SUPPRESS, parents=parents, conflict_handler="resolve")
    for name, flag in table.items():
        by_kind: dict[type, dict[str, Any]] = {
            bool: {"action": "store_const", "const": not flag.default},
            int: {"type": partial(_whole_number, flag.least)},
            float: {"type": _number},
            list: {"nargs": "+"},
        }
        parser.add_argument(f"--{name}", **by_kind.get(type(flag.default), {}))
    return parser


def _flag_help(algorithm: str | None) -> str:
    if algorithm is None:
        return f"Add --algorithm_name to list the flags of its family: {', '.join(OUR_NAMES)}."
    lines = [f"flags of {algorithm}, with their defaults:"]
    for name, flag in family_flags(algorithm).items():
        default = "" if isinstance(flag.default, bool | list | None) else flag.default
        lines.append(f"  {f'--{name} {default}':<36} {'refused: ' * flag.refused}{flag.meaning}")
    return "\n".join(lines)


def _number(text: str) -> float:
    try:
        if 0 <= (number := float(text)) < math.inf:
            return number
    except ValueError:
        pass
    raise ArgumentTypeError(f"expected a number of 0 or more, found {text!r}")


def _whole_number(least: int, text: str) -> int:
    try:
        number = int(text) if text.isdecimal() else float(text)
        if least <= number <= _LARGEST_WHOLE and number == int(number):
            return int(number)
    except ValueError:
        pass
    raise ArgumentTypeError(f"expected a whole number of {least} or more, below 2**63, found {text!r}")


def _warn_of_strays(strays: Sequence[str], table: Mapping[str, Flag], algorithm: str) -> None:
    """They are never corrected: a script with a misspelt flag has always run without it."""
    may_be_value = False
    for word in strays:
        if word.startswith("--"):
            name = word[2:].partition("=")[0]
            if name in OFF_POLICY_FLAGS or name in ON_POLICY_FLAGS:
                hint = f"It is a flag of the other family, not of {algorithm}."
            else:
                known = [*table, "results_dir", "config", "set", "fork"]
                hint = f"The nearest is --{get_close_matches(name, known, n=1, cutoff=0)[0]}."
            warn("Unknown flag --%s is ignored, as in marlbenchmark. %s", name, hint)
        elif not may_be_value:
            warn(
                "The word %r is ignored, as in marlbenchmark. A switch takes no value; passing it flips it.",
                word,
            )
        may_be_value = word.startswith("--") and "=" not in word
