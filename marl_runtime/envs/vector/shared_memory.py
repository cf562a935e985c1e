"""Memory that workers share: a file that has a name only for the moment in which they all map it."""

import mmap
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from marl_runtime.errors import UsageError
from marl_runtime.machine import in_units

_IN_MEMORY = Path("/dev/shm")
_ZEROS_AT_ONCE = 1 << 20


@contextmanager
def file_to_share(size: int) -> Iterator[str]:
    """The path of `size` zero bytes. Mappings made inside the block outlast it; the name does not."""
    # A container's /dev/shm is often only 64 MB.
    fits = os.access(_IN_MEMORY, os.W_OK) and shutil.disk_usage(_IN_MEMORY).free > 2 * size
    with ExitStack() as stack:
        try:
            file = stack.enter_context(
                tempfile.NamedTemporaryFile(buffering=0, prefix="marl-", dir=_IN_MEMORY if fits else None)
            )
            # Written out now, because a full disk would later kill whoever touches a missing page.
            while missing := size - file.tell():
                file.write(bytes(min(missing, _ZEROS_AT_ONCE)))
        except OSError as error:
            raise UsageError(
                f"Cannot make the {in_units(size)} that the workers share: {error.strerror}. "
                "Set TMPDIR to a folder with room, or use workers=0."
            ) from error
        yield file.name


def map_file(path: str) -> mmap.mmap:
    # On Windows, a temporary file can only be opened again as one.
    descriptor = os.open(path, os.O_RDWR | getattr(os, "O_TEMPORARY", 0))
    try:
        return mmap.mmap(descriptor, 0)
    finally:
        os.close(descriptor)
