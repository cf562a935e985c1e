"""Strict conversion of users' values to the arrays that a space describes."""

import reprlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium import Space, spaces

from marl_runtime.envs.trees import Tree, leaf_spaces, nest

LEAF_SPACES = (spaces.Box, spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary)
NUMBERS = frozenset({float, int, bool, np.float64, np.float32, np.int64, np.int32})


class Mismatch(ValueError):
    """A value does not fit its space. Whoever catches this adds the env and the agent."""

    def __init__(self, expected: str, found: str, row: int | None = None) -> None:
        super().__init__(f"expected {expected}, found {found}")
        self.row = row
        """Index on the leading axis of the first offending number, where there is one."""


def describe(value: Any) -> str:
    return f"{type(value).__name__} {reprlib.repr(value)}"


def as_numbers(value: Any, shape: tuple[int, ...]) -> np.ndarray:
    """`value` as a numeric array of exactly `shape`. Nothing is broadcast or reshaped."""
    try:
        array = np.asarray(value)
    except Exception as error:
        raise Mismatch(f"numbers of shape {shape}", f"{describe(value)} ({error})") from error
    if array.dtype.kind not in "biuf":
        raise Mismatch(f"numbers of shape {shape}", describe(value))
    if array.shape != shape:
        raise Mismatch(f"shape {shape}", f"shape {array.shape}")
    return array


def cast(array: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """`array` in `dtype`. Floats may lose precision; nothing is cut off or wrapped around."""
    if array.dtype == dtype:
        return array
    with np.errstate(invalid="ignore", over="ignore"):
        converted = array.astype(dtype)
    if dtype.kind != "f":
        require(converted == array, array, f"whole numbers that fit {dtype}")
    return converted


def require(fits: np.ndarray, array: np.ndarray, expected: object) -> None:
    """Raise a `Mismatch` for the first number of `array` at which `fits` is false."""
    if not fits.all():
        position = tuple(np.argwhere(~fits)[0])
        raise Mismatch(str(expected), str(array[position]), int(position[0]) if position else None)


def split(space: Space, value: Tree, path: str = "") -> Iterator[tuple[str, Space, Any]]:
    """Each leaf as (path, space, value), in the order of `space`, checking the structure on the way."""
    where = f" at {path}" if path else ""
    if isinstance(space, spaces.Dict):
        if not isinstance(value, Mapping) or any(key not in value for key in space.spaces):
            found = f"keys {list(value)}" if isinstance(value, Mapping) else describe(value)
            raise Mismatch(f"a dict with keys {list(space.spaces)}{where}", found)
        for key, inner in space.spaces.items():
            yield from split(inner, value[key], f"{path}[{key!r}]")
    elif isinstance(space, spaces.Tuple):
        ordered = isinstance(value, Sequence) or (isinstance(value, np.ndarray) and value.ndim > 0)
        if not ordered or len(value) != len(space.spaces):
            raise Mismatch(f"a tuple of {len(space.spaces)}{where}", describe(value))
        for index, inner in enumerate(space.spaces):
            yield from split(inner, value[index], f"{path}[{index}]")
    else:
        yield path, space, value


def layout(leaf: Space) -> tuple[tuple[int, ...], np.dtype]:
    """Shape and dtype of one value of a leaf space."""
    return tuple(leaf.shape or ()), np.dtype(leaf.dtype)


def bounds(leaf: Space) -> tuple[Any, Any]:
    """The least and the greatest value of a leaf space, both included."""
    if isinstance(leaf, spaces.Box):
        return leaf.low, leaf.high
    if isinstance(leaf, spaces.Discrete):
        return leaf.start, leaf.start + (leaf.n - 1)
    if isinstance(leaf, spaces.MultiDiscrete):
        return leaf.start, leaf.start + (leaf.nvec - 1)
    return 0, 1


def idle_value(space: Space) -> Tree:
    """The value of `space` that is nearest to zero, for agents whose action is not used."""
    return nest(space, map(_idle_leaf, leaf_spaces(space)))


def _idle_leaf(leaf: Space) -> Any:
    if isinstance(leaf, spaces.Sequence):
        return ()
    return np.clip(np.zeros(*layout(leaf)), *bounds(leaf)).astype(leaf.dtype)


def detached(value: Any) -> Any:
    """A copy of the containers and arrays in `value`, which an env may go on to change in place."""
    if isinstance(value, dict):
        return {key: inner if type(inner) in NUMBERS else detached(inner) for key, inner in value.items()}
    if isinstance(value, np.ndarray | set):
        return value.copy()
    if type(value) in (list, tuple):
        return type(value)(map(detached, value))
    return value
