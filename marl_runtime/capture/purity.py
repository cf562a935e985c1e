"""The evidence that Python would do the same again: whose code a call runs, and all that this code can read.

Only this package's own code qualifies. Whatever it names, in the objects that it can reach, must stay the
very same object. Values that change pass through the functions of `marks.py`.
"""

import dis
import sys
from collections import defaultdict
from collections.abc import Callable, Iterable
from functools import cache, partial
from itertools import chain, pairwise
from operator import attrgetter, call, is_
from types import CodeType, FrameType, FunctionType, MethodType
from typing import Any, TypeVar

import numpy as np
from torch import Tensor
from torch.jit import ScriptModule
from torch.utils.hooks import RemovableHandle

from marl_runtime.capture.marks import ASKS, MARKS
from marl_runtime.capture.recording import NotCapturable, launch

Value = TypeVar("Value")

_PACKAGE = __name__.partition(".")[0]
_LIBRARIES = {"torch", "numpy", "pydantic", "builtins", "abc", "collections", "contextlib", "enum"}
_LIBRARIES |= {"functools", "logging", "typing"}
_CONSTANT_OBJECTS = {"builtins", "numba", "gymnasium"}  # Modules, kernels and spaces.
_LEAVE_TORCH = {"numpy", "tolist", "item"}
_IMPURE_MODULES = {"numpy", "random", "_random", "time", "posix", "nt"}
_REQUIRES_GRAD = attrgetter("requires_grad")


def _is_ours(module: str | None) -> bool:
    return (module or "").partition(".")[0] == _PACKAGE


def _is_library(module: str) -> bool:
    return module.partition(".")[0] in _LIBRARIES or module.startswith("namedtuple_")


def _is_impure(builtin: Any) -> bool:
    owner = builtin.__module__ or type(builtin.__self__).__module__
    return builtin.__name__ in _LEAVE_TORCH or owner.partition(".")[0] in _IMPURE_MODULES


@cache
def _attributes_read(code: CodeType) -> tuple[set[str], set[str]]:
    """Those that the code reads straight from `self`, and those that it may read from any object."""
    own, others = set[str](), {code.co_name}
    for before, step in pairwise(dis.get_instructions(code)):
        if step.opname in ("LOAD_ATTR", "LOAD_METHOD", "LOAD_SUPER_ATTR"):
            is_self = before.opname.startswith(("LOAD_FAST", "LOAD_DEREF")) and before.argval == "self"
            (own if is_self and not step.is_jump_target else others).add(step.argval)
    if {"getattr", "hasattr", "attrgetter", "vars"}.intersection(code.co_names):
        others.update(constant for constant in code.co_consts if isinstance(constant, str))
    return own, others


class Inspection:
    """Sees which Python code one call runs."""

    def __init__(self) -> None:
        self.objection: str | None = None
        self.assumptions: dict[tuple, Callable[[], Any]] = {}
        self.scopes: dict[CodeType, dict[str, Any]] = {}
        self.names: dict[type, set[str]] = defaultdict(set)
        """The attributes that are read from objects of each class. Those under `object` may be anyone's."""
        self._marked: FrameType | None = None
        """The running call of a kernel or a marked function. What that reads needs no guard."""

    def run(self, function: Callable[[], Value]) -> Value:
        sys.setprofile(self._see)
        try:
            return function()
        finally:
            sys.setprofile(None)

    def _see(self, frame: FrameType, event: str, builtin: Any) -> None:
        module = frame.f_globals.get("__name__") or ""
        if event == "return" and frame is self._marked:
            self._marked = None
        elif event == "c_call" and self._marked is None and _is_ours(module) and _is_impure(builtin):
            self.objection = self.objection or f"{frame.f_code.co_qualname} calls {builtin.__name__}"
        elif event == "call" and not self.objection:
            self._see_call(frame, module)

    def _see_call(self, frame: FrameType, module: str) -> None:
        code, marked = frame.f_code, self._marked
        if marked is not None and marked.f_code is launch.__code__:
            return
        if not (_is_ours(module) or _is_library(module)) or (marked is None and module.startswith("numpy")):
            self.objection = f"it runs {module}.{code.co_qualname}"
        elif marked is None and (code in MARKS or code is launch.__code__):
            self._marked = frame
            if code is ASKS:
                function, args, kwargs = (frame.f_locals[name] for name in ("function", "args", "kwargs"))
                self.assumptions[function, *args, *kwargs.items()] = partial(function, *args, **kwargs)
        elif marked is None and not module.startswith(__package__):
            is_layer = module.startswith("torch.nn.modules.") and code.co_name == "forward"
            if is_layer or _is_ours(module):
                self.scopes[code], (own, others) = frame.f_globals, _attributes_read(code)
                self.names[type(frame.f_locals.get("self")) if own else object] |= own
                self.names[object] |= others


class Guards:
    """All that the inspected code can reach from `roots` and its globals, by the names that it uses."""

    def __init__(self, inspection: Inspection, roots: Iterable[Any]) -> None:
        self._names = inspection.names
        self._paths: dict[int, str] = {}
        self._entries: dict[tuple[int, str], Callable[[str], Any]] = {}
        self._contents: list[Iterable[Any]] = []
        self._sized: list[Any] = []
        self._instances: list[Any] = []
        self._tensors: list[Tensor] = []
        for code, scope in inspection.scopes.items():
            self._watch(scope, scope.keys() & code.co_names, scope, scope["__name__"])
        for root in roots:
            self._visit(root, "")
        self._getters, self._keys = [*self._entries.values()], [name for _, name in self._entries]
        self._objects, self._numbers = [*self._current_objects()], self._current_numbers()

    def hold(self) -> bool:
        return self._numbers == self._current_numbers() and all(
            map(is_, self._objects, self._current_objects())
        )

    def change(self) -> str:
        """The attributes that lead to an object that has been replaced, if that is why they do not hold."""
        pairs = zip(self._objects, self._current_objects(), strict=False)
        return next((self._paths[id(then)] for then, now in pairs if then is not now), "something")

    def _current_objects(self) -> Iterable[Any]:
        return chain(map(call, self._getters, self._keys), map(type, self._instances), *self._contents)

    def _current_numbers(self) -> list[int]:
        tensors, hooks = self._tensors, RemovableHandle.next_id
        return [hooks, *map(len, self._sized), *map(Tensor.data_ptr, tensors), *map(_REQUIRES_GRAD, tensors)]

    def _named(self, namespace: Any, kind: type) -> set[str]:
        return namespace.keys() & (self._names[object] | self._names[kind])

    def _watch(self, namespace: Any, names: Iterable[str], owner: Any, path: str) -> None:
        for name in names:
            self._entries[id(owner), name] = namespace.get
            self._visit(namespace[name], f"{path}.{name}")

    def _visit(self, value: Any, path: str) -> None:
        if id(value) in self._paths:
            return
        self._paths[id(value)] = path
        inner: Iterable[Any] = ()
        if isinstance(value, ScriptModule) or (isinstance(value, Tensor) and value._backward_hooks):
            raise NotCapturable(f"{path} runs code that cannot be inspected")
        if isinstance(value, Tensor):
            self._tensors.append(value)
        elif isinstance(value, np.ndarray):
            raise NotCapturable(f"it may read the array {path}")
        elif isinstance(value, list | dict):
            inner = value.values() if isinstance(value, dict) else value
            self._sized.append(value)
            self._contents.append(inner)
        elif isinstance(value, tuple):
            inner = value
        elif isinstance(value, partial):
            inner = [value.func, *value.args, *value.keywords.values()]
        elif isinstance(value, MethodType):
            inner = [value.__self__]
        elif isinstance(value, FunctionType) and _is_ours(value.__module__):
            inner = [cell.cell_contents for cell in value.__closure__ or ()]
        elif isinstance(value, type):
            for kind in value.__mro__:
                if not _is_library(kind.__module__):
                    self._sized.append(vars(kind))
                    self._watch(vars(kind), self._named(vars(kind), value), kind, kind.__name__)
        elif hasattr(value, "__dict__") and type(value).__module__.partition(".")[0] not in _CONSTANT_OBJECTS:
            attributes = vars(value)
            self._instances.append(value)
            self._sized.append(attributes)  # A new attribute may hide a method.
            self._watch(attributes, self._named(attributes, type(value)), value, path)
            inner = [type(value), *filter(None, map(attributes.get, ("_parameters", "_buffers", "_modules")))]
        for each in inner:
            self._visit(each, path)
