"""The evidence that Python would do the same again: whose code a call runs, and all that this code can read.

Only this package's own code qualifies. Whatever it names, in the objects that it can reach, must stay the
very same object. Values that change are read through a function marked `varying` or `assumed`.
"""

import sys
from collections.abc import Callable, Iterable
from functools import partial, wraps
from itertools import chain
from operator import attrgetter, call, is_
from types import CodeType, FrameType, FunctionType, MethodType
from typing import Any, ParamSpec, TypeVar

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils.hooks import RemovableHandle

from marl_runtime.capture.recording import NotCapturable, active, launch

Arguments = ParamSpec("Arguments")
Value = TypeVar("Value")

_PACKAGE = __name__.partition(".")[0]
_LIBRARIES = {"torch", "abc", "collections", "contextlib", "enum", "functools", "logging", "typing"}
_IMPURE_BUILTINS = {"numpy", "tolist", "item", "random", "time", "perf_counter", "monotonic"}
_REQUIRES_GRAD = attrgetter("requires_grad")


def varying(function: Callable[Arguments, float]) -> Callable[Arguments, Tensor]:
    """Its number comes as a float32 tensor on the CPU, which a captured function fills anew for each call."""

    @wraps(function)
    def read(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Tensor:
        tensor = torch.empty((), dtype=torch.float32, device="cpu")
        if active.recorder is None:
            return tensor.fill_(function(*args, **kwargs))
        active.recorder.varying.append((partial(function, *args, **kwargs), active.recorder.view(tensor)))
        with torch._C._DisableTorchDispatch():
            return tensor.fill_(function(*args, **kwargs))

    return read


def assumed(function: Callable[Arguments, Value]) -> Callable[Arguments, Value]:
    """A captured function is recorded for each of its results. Those and its arguments must be hashable."""

    @wraps(function)
    def ask(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Value:
        return function(*args, **kwargs)

    return ask


_READS, _ASKS = varying(float).__code__, assumed(float).__code__


def _is_ours(module: str | None) -> bool:
    return (module or "").partition(".")[0] == _PACKAGE


class Inspection:
    """Sees which Python code one call runs."""

    def __init__(self) -> None:
        self.objection: str | None = None
        self.assumptions: dict[tuple, Callable[[], Any]] = {}
        self.scopes: dict[CodeType, dict[str, Any]] = {}
        self._excused: FrameType | None = None

    def run(self, function: Callable[[], Value]) -> Value:
        sys.setprofile(self._see)
        try:
            return function()
        finally:
            sys.setprofile(None)

    def _see(self, frame: FrameType, event: str, builtin: Any) -> None:
        code, module = frame.f_code, frame.f_globals.get("__name__") or ""
        if self._excused is not None:
            if event == "return" and frame is self._excused:
                self._excused = None
        elif module.startswith(__package__):
            if event == "call" and code in (_READS, _ASKS, launch.__code__):
                self._excuse(frame)
        elif event == "c_call" and _is_ours(module) and builtin.__name__ in _IMPURE_BUILTINS:
            self.objection = f"{code.co_qualname} calls {builtin.__name__}"
        elif event == "call":
            if _is_ours(module) or (module.startswith("torch.nn.modules.") and code.co_name == "forward"):
                self.scopes[code] = frame.f_globals
            elif module.partition(".")[0] not in _LIBRARIES and not module.startswith("namedtuple_"):
                self.objection = f"it runs {module}.{code.co_qualname}"

    def _excuse(self, frame: FrameType) -> None:
        self._excused = frame
        if frame.f_code is _ASKS:
            function, args, kwargs = (frame.f_locals[name] for name in ("function", "args", "kwargs"))
            self.assumptions[function, *args, *kwargs.items()] = partial(function, *args, **kwargs)


class Guards:
    """All that the inspected code can reach from `roots` and its globals, by the names that it uses."""

    def __init__(self, inspection: Inspection, roots: Iterable[Any], unread: frozenset[str]) -> None:
        """`unread` names attributes that the code only writes."""
        self._names = {name for code in inspection.scopes for name in code.co_names} - unread
        self._seen: set[int] = set()
        self._entries: dict[tuple[int, str], Any] = {}
        self._contents: list[Iterable[Any]] = []
        self._sized: list[Any] = []
        self._tensors: list[Tensor] = []
        for code, scope in inspection.scopes.items():
            self._watch(scope, scope.keys() & code.co_names)
        for root in roots:
            self._visit(root)
        self._getters, self._keys = [*self._entries.values()], [name for _, name in self._entries]
        self._objects, self._numbers = [*self._current_objects()], self._current_numbers()

    def hold(self) -> bool:
        return self._numbers == self._current_numbers() and all(
            map(is_, self._objects, self._current_objects())
        )

    def _current_objects(self) -> Iterable[Any]:
        return chain(map(call, self._getters, self._keys), *self._contents)

    def _current_numbers(self) -> list[int]:
        tensors, hooks = self._tensors, RemovableHandle.next_id
        return [hooks, *map(len, self._sized), *map(Tensor.data_ptr, tensors), *map(_REQUIRES_GRAD, tensors)]

    def _watch(self, namespace: Any, names: Iterable[str], owner: Any = None) -> None:
        for name in names:
            self._entries[id(namespace if owner is None else owner), name] = namespace.get
            self._visit(namespace[name])

    def _visit(self, value: Any) -> None:
        if id(value) in self._seen:
            return
        self._seen.add(id(value))
        inner: Iterable[Any] = ()
        if isinstance(value, Tensor):
            self._tensors.append(value)
        elif isinstance(value, np.ndarray):
            raise NotCapturable("it may read a NumPy array")
        elif isinstance(value, list | dict):
            inner = value.values() if isinstance(value, dict) else value
            self._sized.append(value)
            self._contents.append(inner)
        elif isinstance(value, tuple):
            inner = value
        elif isinstance(value, MethodType):
            inner = [value.__self__]
        elif isinstance(value, FunctionType) and _is_ours(value.__module__):
            inner = [cell.cell_contents for cell in value.__closure__ or ()]
        elif isinstance(value, type):
            for kind in value.__mro__:
                if _is_ours(kind.__module__):
                    self._watch(vars(kind), vars(kind).keys() & self._names, kind)
        elif isinstance(value, nn.Module) or any(_is_ours(kind.__module__) for kind in type(value).__mro__):
            inner = self._watch_object(value)
        for each in inner:
            self._visit(each)

    def _watch_object(self, value: Any) -> list[Any]:
        attributes = getattr(value, "__dict__", {})
        self._sized.append(attributes)  # A new attribute may hide a method.
        self._watch(attributes, attributes.keys() & self._names)
        held = [attributes.get(name) for name in ("_parameters", "_buffers", "_modules")]
        return [type(value), *filter(None, held)]
