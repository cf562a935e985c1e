"""Digests of an object's variables, which are equal in any process that holds equal values."""

import hashlib
import random
import sys
from argparse import Namespace
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from enum import Enum
from functools import partial
from itertools import chain, count, islice
from types import FunctionType, MethodType, SimpleNamespace
from typing import Any

import numpy as np
from gymnasium import Space

from marl_runtime.envs.contract import VectorEnv
from marl_runtime.envs.vector.carried.packing import is_tensor

# Of one variable. State that lies beyond these is seen only by its effect on an episode.
_MOST_VALUES, _MOST_ARRAY_BYTES = 500, 1 << 20
_SCALARS = (type(None), int, float, complex, str, bytes, np.generic, Enum, count)
_FRAMEWORKS = {"gymnasium", "pettingzoo", "marl_runtime", *sys.stdlib_module_names}


def shared_variables(owner: Any) -> dict[str, Any]:
    """The variables of its classes, and the globals that their methods name."""
    found: dict[str, Any] = {}
    for kind in reversed(type(owner).__mro__):
        if not is_frameworks(kind):
            for name, value in vars(kind).items():
                if isinstance(value, FunctionType):
                    scope = value.__globals__
                    found |= {used: scope[used] for used in value.__code__.co_names if used in scope}
                elif not name.startswith(("__", "_abc")):
                    found[name] = value
    return found


def is_frameworks(kind: type) -> bool:
    return getattr(kind, "__module__", "builtins").partition(".")[0] in _FRAMEWORKS


def mark(value: Any, outside: Iterable[Any]) -> str:
    """It takes in what `value` holds, nearest first, but none of the objects `outside`."""
    digest, waiting = hashlib.blake2b(digest_size=8), deque([value])
    ignored = set(map(id, outside))
    for _ in range(_MOST_VALUES):
        if not waiting:
            break
        value = waiting.popleft()
        # An env may hold anything, and what cannot be looked into must not stop it.
        with suppress(Exception):
            if isinstance(value, _SCALARS):
                digest.update(ascii(value).encode())
            elif isinstance(value, np.ndarray):
                is_read = value.nbytes <= _MOST_ARRAY_BYTES and not value.dtype.hasobject
                digest.update(value.tobytes() if is_read else b"")
            elif id(value) not in ignored:
                waiting.extend(islice(_parts(value), _MOST_VALUES - len(waiting)))
    return digest.hexdigest()


def _parts(value: Any) -> Iterator[Any]:
    if isinstance(value, dict):
        yield len(value)
        yield from chain.from_iterable(value.items())
    elif isinstance(value, list | tuple | deque):
        yield len(value)
        yield from value
    elif isinstance(value, set | frozenset):
        yield len(value)
        yield from sorted(repr(member) for member in value if isinstance(member, _SCALARS))
    elif isinstance(value, np.random.Generator):
        yield value.bit_generator.state
    elif isinstance(value, np.random.RandomState):
        yield value.get_state()
    elif type(value) is random.Random:
        yield hash(value.getstate()[1])
    elif isinstance(value, FunctionType):
        yield from (cell.cell_contents for cell in value.__closure__ or ())
    elif isinstance(value, MethodType):
        yield value.__self__
    elif isinstance(value, partial):
        yield from (value.func, value.args, value.keywords)
    elif is_tensor(value):
        yield value.numpy(force=True)
    elif isinstance(value, SimpleNamespace | Namespace) or (
        type(value).__module__.partition(".")[0] not in sys.stdlib_module_names
        and not isinstance(value, Space | VectorEnv | type)
    ):
        yield from getattr(value, "__dict__", {}).values()
