"""Compiled kernels as an operator of torch's, so that its interpreter can call them without Python."""

import ctypes
import os
from functools import cache
from pathlib import Path
from typing import Any

import numba
import torch
from llvmlite import ir

from marl_runtime.compiled import compiled

WORDS = 20
"""A launch is that many int64: a kernel's address, its arguments, and padding."""
_INT64 = ir.IntType(64)
_intrinsic: Any = numba.extending.intrinsic


@_intrinsic
def _load(typer: Any, address: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load_atomic(builder.inttoptr(arguments[0], _INT64.as_pointer()), "acquire", 8)

    return numba.int64(numba.int64), generate


@_intrinsic
def _raise_to(typer: Any, address: Any, value: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        target = builder.inttoptr(arguments[0], _INT64.as_pointer())
        builder.atomic_rmw("max", target, arguments[1], "release")

    return numba.void(numba.int64, numba.int64), generate


@_intrinsic
def _call(typer: Any, address: Any) -> Any:
    """In C's convention a function ignores the arguments that it does not take."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        first = builder.inttoptr(arguments[0], _INT64.as_pointer())
        function, *words = (builder.load(builder.gep(first, [_INT64(i)])) for i in range(WORDS))
        kind = ir.FunctionType(ir.VoidType(), [_INT64] * len(words))
        builder.call(builder.inttoptr(function, kind.as_pointer()), words)

    return numba.void(numba.int64), generate


@compiled
def _run_launch(stack: int, inputs: int, outputs: int) -> None:
    _call(_load(stack))


@compiled
def signal(counter: int, turns: int) -> None:
    _raise_to(counter, turns)


@compiled
def wait(counter: int, turns: int, give_way: int) -> None:
    """Spins, since waking takes longer than most waits. `give_way` is a launch to run meanwhile."""
    while _load(counter) < turns:
        _call(give_way)


@cache
def address_of(kernel: Any, arguments: int) -> int:
    """Of a kernel that takes integers, as a C function."""
    signature = (numba.int64,) * arguments
    kernel.compile(signature)
    return numba.types.CompileResultWAP(kernel.overloads[signature]).__wrapper_address__()


@cache
def yield_address() -> int:
    """Of the C function that lets another thread have this core."""
    libraries: Any = ctypes
    function = libraries.windll.kernel32.SwitchToThread if os.name == "nt" else ctypes.CDLL(None).sched_yield
    return int(ctypes.cast(function, ctypes.c_void_p).value or 0)


@cache
def launch_operator() -> tuple[str, Any]:
    """Registers it, through torch's stable C interface. Returns its name, and what keeps it registered."""
    namespace, handle = f"marl_runtime_{id(_call)}", ctypes.c_void_p()  # The package may be imported anew.
    library = torch.library.Library(namespace, "DEF")
    library.define("launch(int words) -> ()", alias_analysis="CONSERVATIVE")
    files = (Path(torch.__file__).parent / "lib").glob("*torch_cpu.*")
    libtorch = ctypes.CDLL(str(next(path for path in files if path.suffix in (".so", ".dylib", ".dll"))))
    key = b"CompositeExplicitAutograd"
    libtorch.aoti_torch_library_init_impl(namespace.encode(), key, b"", 0, ctypes.byref(handle))
    libtorch.aoti_torch_library_impl(handle, b"launch", ctypes.c_void_p(address_of(_run_launch, 3)))
    return f"{namespace}::launch", library
