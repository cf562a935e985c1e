"""What compiled envs need of LLVM that Numba's Python cannot say."""

from typing import Any

import numba
from numba.core import cgutils

_intrinsic: Any = numba.extending.intrinsic  # Its type hints count the typing context as an argument.


@_intrinsic
def new_cursor(typing_context: Any) -> Any:
    """A pointer to a zero on the stack. Unlike an array's element, it ends up in a register."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return cgutils.alloca_once_value(builder, context.get_constant(numba.int64, 0))

    return numba.types.CPointer(numba.int64)(), generate


@_intrinsic
def borrowed(typing_context: Any, kind: Any) -> Any:
    """Arrays, or tuples with arrays, marked as having no owner, so that their reference counts compile away.

    Only pass the result on. Numba does not know that it is a view, and drops the caller's own writes to it.
    """

    def disown(context: Any, builder: Any, kind: Any, value: Any) -> Any:
        if isinstance(kind, numba.types.Array):
            array = context.make_array(kind)(context, builder, value)
            array.meminfo = cgutils.get_null_value(array.meminfo.type)
            return array._getvalue()
        if isinstance(kind, numba.types.BaseTuple):
            parts = zip(kind, cgutils.unpack_tuple(builder, value), strict=True)  # type: ignore[call-overload]
            return context.make_tuple(builder, kind, [disown(context, builder, *part) for part in parts])
        return value

    return kind(kind), lambda context, builder, _, arguments: disown(context, builder, kind, arguments[0])
