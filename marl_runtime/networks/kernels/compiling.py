"""How the kernels are compiled."""

import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

from numba import njit

_SOURCES = zlib.crc32(b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py"))))


def compiled(function: Callable[..., Any]) -> Any:
    # Numba's cache watches only a function's own file. The name carries the others', so it is never stale.
    function.__qualname__ += f"_{_SOURCES:x}"
    return njit(cache=True, nogil=True, fastmath={"contract"}, error_model="numpy")(function)
