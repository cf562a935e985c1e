"""A user's state as the plain data that a checkpoint holds, and back with every type as it was."""

import sys
from collections import Counter, OrderedDict, deque
from importlib import import_module
from typing import Any

import numpy as np

from marl_runtime.envs.values import describe
from marl_runtime.errors import UsageError

_PLAIN = (type(None), bool, int, float, str)
_COLLECTIONS: dict[str, Any] = {kind.__name__: kind for kind in (list, tuple, set, frozenset)}
_MAPPINGS: dict[str, Any] = {kind.__name__: kind for kind in (dict, OrderedDict, Counter)}


def pack(value: Any, path: str) -> Any:
    """A copy in which all but plain values are (kind, contents). `path` names `value` in an error."""
    kind = type(value)
    if kind in _PLAIN:
        return value
    if kind in _MAPPINGS.values():
        pairs = [(pack(key, path), pack(inner, f"{path}[{key!r}]")) for key, inner in value.items()]
        return kind.__name__, pairs
    if kind is deque or kind in _COLLECTIONS.values():
        items = [pack(inner, f"{path}[{index}]") for index, inner in enumerate(value)]
        return kind.__name__, (items, value.maxlen) if kind is deque else items
    if kind is bytes:
        return "bytes", value.hex()
    if (kind is np.ndarray or isinstance(value, np.generic)) and value.dtype.kind in "biufcSU":
        return "array" if kind is np.ndarray else "scalar", np.array(value)
    if is_tensor(value):
        return "tensor", value.numpy(force=True).copy()
    raise UsageError(
        f"{path} is {describe(value)}, which a checkpoint cannot hold. Use numbers, strings, None, arrays "
        "and tensors, in dicts, lists, tuples, sets and deques. For a generator, use its bit_generator.state."
    )


def unpack(packed: Any) -> Any:
    if type(packed) in _PLAIN:
        return packed
    kind, contents = packed
    if kind in _MAPPINGS:
        return _MAPPINGS[kind]({unpack(key): unpack(inner) for key, inner in contents})
    if kind in _COLLECTIONS:
        return _COLLECTIONS[kind](map(unpack, contents))
    if kind == "deque":
        return deque(map(unpack, contents[0]), contents[1])
    if kind == "bytes":
        return bytes.fromhex(contents)
    array = np.array(contents)
    if kind == "tensor":
        return import_module("torch").from_numpy(array)
    return array if kind == "array" else array[()]


def is_tensor(value: Any) -> bool:
    return "torch" in sys.modules and isinstance(value, sys.modules["torch"].Tensor)


def same(first: Any, second: Any) -> bool:
    """Whether two packed values are equal."""
    if type(first) is not type(second):
        return False
    if isinstance(first, list | tuple):
        return len(first) == len(second) and all(map(same, first, second))
    if isinstance(first, np.ndarray):
        return (first.dtype, first.shape, first.tobytes()) == (second.dtype, second.shape, second.tobytes())
    return repr(first) == repr(second)  # NaN equals itself.
