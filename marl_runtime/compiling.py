"""How the learners' Numba kernels are compiled."""

import inspect
import zlib
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

from numba import njit


@cache
def _checksum(folder: Path) -> int:
    return zlib.crc32(b"".join(path.read_bytes() for path in sorted(folder.glob("*.py"))))


def compiled(function: Callable[..., Any]) -> Any:
    # Numba's cache watches only a function's own file. The name carries those beside it too.
    function.__qualname__ += f"_{_checksum(Path(inspect.getfile(function)).parent):x}"
    kernel = njit(nogil=True, fastmath={"contract"}, error_model="numpy")(function)
    with suppress(RuntimeError):  # Neither the install nor the user's cache folder can be written.
        kernel.enable_caching()
    return kernel
