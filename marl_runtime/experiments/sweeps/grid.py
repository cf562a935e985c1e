"""A sweep file: a config file, a `[grid]` of settings to vary, and `[slurm]` options."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Any

from marl_runtime.config.files import read_config, with_options_read
from marl_runtime.config.layers import Config, RunSettings, anchored, make_config
from marl_runtime.config.literals import is_literal, with_literals
from marl_runtime.config.overrides import assign
from marl_runtime.errors import UsageError
from marl_runtime.experiments.outputs import file_names
from marl_runtime.experiments.saved_runs import value_text
from marl_runtime.learners.registry import algorithm_name, built_in_settings
from marl_runtime.runs.origins import OPTION_TABLES

Key = tuple[str, ...]

MOST_RUNS = 10_000
_RUN_KEYS = {*RunSettings.model_fields, "agents"}


@dataclass(frozen=True)
class Grid:
    points: dict[str, Config]
    """By the name of the run's folder."""
    slurm: dict[str, Any]


@dataclass(frozen=True)
class _Choice:
    """One value of one axis."""

    text: str
    layer: dict[str, Any]


@contextmanager
def blaming(place: object) -> Iterator[None]:
    try:
        yield
    except UsageError as error:
        raise UsageError(f"In {place}: {error}") from None


def read_grid(path: Path, trust: bool = False) -> Grid:
    base = read_config(path, trust)
    with blaming(path):
        grid, slurm = base.pop("grid", {}), base.pop("slurm", {})
        if not (isinstance(grid, dict) and isinstance(slurm, dict)):
            raise UsageError("grid and slurm must be tables, written [grid] and [slurm].")
        _require_distinct(key for key, _ in _axes(grid))
        if not (listed := dict(_axes(grid))):
            raise UsageError("A sweep needs a [grid] table with settings to vary, as in seed = [0, 1, 2].")
        if (size := math.prod(map(len, listed.values()))) > MOST_RUNS:
            raise UsageError(f"The grid has {size:,} runs, but a sweep takes at most {MOST_RUNS:,}.")
        # Seeds change slowest, so that the first runs to finish cover the whole grid.
        keys = sorted(listed, key=lambda key: key != ("seed",))
        combinations = list(product(*(_choices(key, listed[key]) for key in keys)))
    folder = path.resolve().parent
    points = {}
    for choices, name in zip(combinations, file_names(map(_title, combinations)).values(), strict=True):
        with blaming(f"{path}, at {_title(choices)}"):
            points[name] = _config(base, choices, folder)
    return Grid(points, slurm)


def _leaves(table: Mapping[str, Any], path: Key = ()) -> Iterator[tuple[Key, Any]]:
    for name, value in table.items():
        if isinstance(value, dict) and not is_literal(value):
            yield from _leaves(value, (*path, name))
        else:
            yield (*path, name), value


def _require_distinct(keys: Iterable[Key]) -> None:
    if twice := [key for key, count in Counter(keys).items() if count > 1]:
        raise UsageError(f"Two axes of [grid] set {'.'.join(twice[0])}.")


def _axes(grid: Mapping[str, Any]) -> Iterator[tuple[Key, list[Any]]]:
    """TOML reads `env.N` as nested tables but `"env.N"` as one key. Both name the same axis."""
    for (first, *rest), values in _leaves(grid):
        key = (*_parts(first), *rest)
        if not (isinstance(values, list) and values):
            raise UsageError(
                f"Each key of [grid] takes a list of values, but {'.'.join(key)} is {values!r}. "
                "A setting that does not vary belongs above the first table."
            )
        yield key, values


def _parts(dotted_key: str) -> Key:
    if not dotted_key.strip(" ."):
        raise UsageError(f"{dotted_key!r} in [grid] is not the name of a setting.")
    nested: dict[str, Any] = {}
    assign(nested, dotted_key, None)
    return next(_leaves(nested))[0]


def _choices(key: Key, values: list[Any]) -> list[_Choice]:
    choices: dict[str, _Choice] = {}
    for value in values:
        read = with_literals(value)
        if len(key) == 1 and isinstance(value, dict) and key[0] not in (*_RUN_KEYS, *built_in_settings()):
            layer = {inner: setting for inner, setting in value.items() if inner != "name"}
            text = f"{key[0]}={value_text(value['name'])}" if "name" in value else value_text(read)
        else:
            layer = value
            for part in reversed(key):
                layer = {part: layer}
            text = f"{'.'.join(key)}={algorithm_name(value) if key[-1] == 'algo' else value_text(read)}"
        if text in choices:
            raise UsageError(
                f"[grid] lists {text} twice. A value that is itself a list needs its own brackets, "
                "as in hidden = [[64, 64], [128, 128]]."
            )
        choices[text] = _Choice(text, with_options_read(layer))
    return list(choices.values())


def _title(choices: tuple[_Choice, ...]) -> str:
    """In a fixed order, so that reordering the file renames no folder."""
    return ",".join(sorted((each.text for each in choices), key=lambda x: (x.startswith("seed="), x)))


def _config(base: dict[str, Any], choices: tuple[_Choice, ...], folder: Path) -> Config:
    """A varied setting takes the place of the file's own, so an agent's table still wins over it."""
    _require_distinct(key for choice in choices for key, _ in _leaves(choice.layer))
    varied: dict[str, Any] = {}
    tables: list[dict[str, Any]] = [{"agents": base.get("agents", {})}]
    for choice in choices:
        own = dict(choice.layer)
        tables.append({key: own.pop(key) for key in (*OPTION_TABLES, "agents") if key in own})
        varied |= own
    return make_config(*(anchored(layer, folder) for layer in [base | {"agents": {}}, varied, *tables]))
