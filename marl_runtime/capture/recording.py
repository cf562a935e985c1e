"""The operations that one call of a function runs, down to the memory that each reads and writes."""

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from time import perf_counter
from typing import Any, NamedTuple

import torch
from torch import Tag, Tensor
from torch.autograd import forward_ad
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

GENERATOR = -1
"""Torch's random generator, as a storage that each draw writes."""
_READ_VALUES = {Tag.data_dependent_output, Tag.dynamic_output_shape}
_MOST_BYTES = 2**29


class NotCapturable(Exception):
    """The function must go on being run by Python. The message says why."""


class View(NamedTuple):
    """A tensor, as a place in a numbered storage."""

    storage: int
    dtype: torch.dtype
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]


class Operation(NamedTuple):
    function: Any
    """One of torch's operators, or a kernel."""
    arguments: dict[str, Any]
    results: list[View | None]
    """The tensors that it made."""
    reads: set[int]
    writes: set[int]
    seconds: float
    parts: int = 0
    """Of a kernel: how many calls it takes, which may run at the same time."""


class _Active(threading.local):
    recorder: "Recorder | None" = None
    told: list[Tensor] | None = None
    """While it is a list, it gets a copy of each tensor that is passed to a function marked `afterwards`."""


active = _Active()


@contextmanager
def collecting_told() -> Iterator[list[Tensor]]:
    before, told = active.told, list[Tensor]()
    active.told = told
    try:
        yield told
    finally:
        active.told = before


def is_unwatched() -> bool:
    """None of torch's modes changes or observes what operations do in this thread, but for our recorder."""
    return not (
        torch.compiler.is_compiling()
        or torch._C._len_torch_dispatch_stack() > (active.recorder is not None)
        or torch._C._is_torch_function_mode_enabled()
        or torch._C._are_functorch_transforms_active()
        or torch._C._is_tracing()
        or torch.is_autocast_enabled("cpu")
        or forward_ad._current_level >= 0
    )


def launch(
    kernel: Any, reads: Sequence[Tensor | None], writes: Sequence[Tensor | None], *sizes: int, parts: int = 1
) -> None:
    """Call `kernel(*addresses, *sizes, part, parts)` for each part. The address of None is 0.

    A kernel reads its tensors in C order. Its parts must not read or write what another part writes.
    """
    tensors = [*(None if x is None else x.contiguous() for x in reads), *writes]
    addresses, began = [0 if x is None else x.data_ptr() for x in tensors], perf_counter()
    for part in range(parts):
        kernel(*addresses, *sizes, part, parts)
    if (recorder := active.recorder) is not None:
        recorder.add(kernel, {"tensors": tensors, "sizes": sizes}, [], writes, perf_counter() - began, parts)


class Recorder(TorchDispatchMode):
    """Runs each operation as usual, and notes it. Views need no operation: they are just other places."""

    def __init__(self) -> None:
        super().__init__()
        self.operations: list[Operation] = []
        self.storages: list[Any] = []
        self.made: set[int] = set()
        """The storages that the call allocated. The others were there before it."""
        self.varying: list[tuple[Callable[[], float], View]] = []
        self.afterwards: list[Any] = []
        """The layouts of calls that were put off, whose tensors follow the function's own results."""
        self._numbers: dict[int, int] = {}
        self._overwritten: dict[int, Any] = {}
        self._bytes = 0

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # Skipping it would import it, which takes a second.

    @contextmanager
    def undone_afterwards(self) -> Iterator[None]:
        """Record, and then put back what was written outside the call."""
        active.recorder = self
        try:
            with self:
                yield
        finally:
            active.recorder = None
            for number, saved in self._overwritten.items():
                if number == GENERATOR:
                    torch.set_rng_state(saved)
                else:
                    self.storages[number].copy_(saved)

    def view(self, x: Tensor) -> View:
        if not x.is_cpu or x.layout is not torch.strided or x.is_neg() or x.is_conj():
            raise NotCapturable("it uses a tensor that is not plain memory on the CPU")
        storage = x.untyped_storage()
        if storage._cdata not in self._numbers:
            self._numbers[storage._cdata] = len(self.storages)
            self.storages.append(storage)
        return View(self._numbers[storage._cdata], x.dtype, int(x.storage_offset()), x.shape, x.stride())

    def add(
        self,
        function: Any,
        arguments: dict,
        results: Sequence,
        written: Sequence,
        seconds: float,
        parts: int = 0,
    ) -> None:
        arguments = tree_map_only(Tensor, self.view, arguments)
        reads = {x.storage for x in tree_leaves(arguments, _is_view) if _is_view(x)}
        views = [None if x is None else self.view(x) for x in results]
        writes = {self.view(x).storage for x in (*written, *results) if x is not None}
        if parts and not writes <= self.made:
            raise NotCapturable("a kernel writes outside the call")
        if Tag.nondeterministic_seeded in getattr(function, "tags", ()):
            writes.add(GENERATOR)
        self.operations.append(Operation(function, arguments, views, reads, writes, seconds, parts))

    def __torch_dispatch__(self, func: Any, types: Any, args: tuple = (), kwargs: Any = None) -> Any:
        if _READ_VALUES.intersection(func.tags) or func is torch.ops.aten.lift_fresh.default:
            raise NotCapturable(f"{func} passes numbers between Python and a tensor")
        kwargs, declared = kwargs or {}, func._schema.arguments
        given = dict(zip((each.name for each in declared), args, strict=False)) | kwargs
        if given.get("training") and given.get("running_mean") is not None:
            raise NotCapturable(f"{func} updates running statistics without declaring it")
        written = tree_leaves([given.get(each.name, []) for each in declared if each.is_write])
        if Tag.inplace_view in func.tags:
            return func(*args, **kwargs)
        for number in {self.view(x).storage for x in written} - self.made - self._overwritten.keys():
            self._overwritten[number] = self.storages[number].clone()
        if Tag.nondeterministic_seeded in func.tags and GENERATOR not in self._overwritten:
            self._overwritten[GENERATOR] = torch.get_rng_state()
        began = perf_counter()
        result = func(*args, **kwargs)
        seconds = perf_counter() - began
        known = {self.view(x).storage for x in tree_leaves(given) if isinstance(x, Tensor)}
        results = [] if written else tree_leaves(result)
        made = {self.view(x).storage for x in results if isinstance(x, Tensor)} - known
        self.made |= made
        self._bytes += sum(self.storages[number].nbytes() for number in made)
        if self._bytes > _MOST_BYTES:
            raise NotCapturable("its tensors are too large to keep")
        if (written or made) and "empty" not in func.name():
            self.add(func, given, results, written, seconds)
        return result


def _is_view(value: Any) -> bool:
    return isinstance(value, View)
