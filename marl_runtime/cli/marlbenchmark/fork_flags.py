"""The command line as a fork would read it: with the flags that it has added, and its own defaults."""

from argparse import SUPPRESS, ArgumentParser, Namespace
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from marl_runtime.cli.marlbenchmark.finding_forks import (
    arguments_written,
    class_file,
    find_fork,
    load_scenario_class,
)
from marl_runtime.cli.marlbenchmark.flags import ON_POLICY, Flag
from marl_runtime.cli.marlbenchmark.parsing import (
    Flags,
    family_flags,
    flag_parser,
    named_algorithm,
    read_flags,
    typed_flags,
    value_of,
)
from marl_runtime.config.overrides import parse_assignments
from marl_runtime.envs.particles.forks import Fork, defaults_of

# A fork's defaults for these are placeholders, or belong to its other envs.
_NEVER_INHERITED = ("algorithm_name", "env_name", "user_name")


def read_flags_with_fork(words: Sequence[str], fork_option: str | None) -> Flags:
    algorithm, scenario = named_algorithm(words), (value_of("scenario_name", words) or "").strip()
    fork = find_fork(fork_option, scenario, algorithm in ON_POLICY)
    if scenario_class := load_scenario_class(scenario):
        file = class_file(scenario_class)
    elif fork and (not scenario or scenario in fork.scenarios()):
        file = fork.scenarios().get(scenario)
    else:
        return replace(read_flags(words), fork=fork)
    return _read(words, algorithm, fork, arguments_written(file, fork))


def _read(words: Sequence[str], algorithm: str, fork: Fork | None, needed: Collection[str]) -> Flags:
    """`needed` are the arguments that the env reads. Those that no parser declares become flags too."""
    table, typed = family_flags(algorithm), {}
    is_its_family = fork and fork.is_off_policy != (algorithm in ON_POLICY)

    def parse(theirs: ArgumentParser) -> Namespace:
        defaults = vars(defaults_of(theirs))
        switches = {action.dest: action.const for action in theirs._actions if type(action.const) is bool}
        parser = flag_parser(table, theirs)
        for name in sorted({*needed} - {*table, *defaults}):
            parser.add_argument(f"--{name}", nargs="?", const=True, type=partial(_env_option, name))
        parser._defaults.clear()
        for action in parser._actions:
            action.default = SUPPRESS  # So that only what was typed comes back.
        typed.update(typed_flags(parser, words, table, algorithm))
        if is_its_family:
            typed.update({name: value for name, value in switches.items() if name in typed and name in table})
            changed = {name: value for name, value in _changed(table, defaults).items() if name not in typed}
            if changed:
                print(f"The fork's own defaults: {', '.join(f'{key}={x}' for key, x in changed.items())}")
            typed.update(changed)
        ours = {name: value for name, value in Flags(table, typed).as_dict().items() if value is not None}
        return Namespace(**defaults | ours | typed)

    arguments = fork.read_arguments(parse) if fork else parse(ArgumentParser())
    return Flags(table, typed, fork, vars(arguments))


def _env_option(name: str, text: str) -> Any:
    return parse_assignments([f"env.{name}={text}"])["env"][name]


def _changed(table: Mapping[str, Flag], defaults: Mapping[str, Any]) -> dict[str, Any]:
    changed = {}
    for name, flag in table.items():
        value = defaults.get(name)
        if value is not None and value != flag.default and not flag.refused and name not in _NEVER_INHERITED:
            # marlbenchmark writes whole numbers such as 10e6 too.
            changed[name] = int(value) if type(flag.default) is int and isinstance(value, float) else value
    return changed
