"""Machine code on disk, one file for each function, signature and processor.

Numba's own cache numbers its files and lists them in an index. Two processes that save at once can take the
same number, and from then on one processor is handed the other's code. Here a file's name says all that it
holds, so there is no index. The cache only saves time: whatever cannot be read or written is compiled again.
"""

import hashlib
import pickle
import zlib
from contextlib import suppress
from pathlib import Path
from typing import Any
from uuid import uuid4

from numba import types
from numba.core.caching import CompileResultCacheImpl, NullCache
from numba.core.serialize import dumps
from numba.core.sigutils import normalize_signature


def cache_on_disk(dispatcher: Any) -> None:
    """The function's qualified name must change whenever its code does, or anything that it uses."""
    with suppress(RuntimeError):  # No folder can be written to.
        dispatcher._cache = _DiskCache(dispatcher.py_func)


class _DiskCache(NullCache):
    def __init__(self, function: Any) -> None:
        self._name = function.__qualname__
        self._format = CompileResultCacheImpl(function)

    @property
    def cache_path(self) -> str:
        return self._format.locator.get_cache_path()

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        target_context.refresh()
        try:
            # Compressed for the sake of the checksum.
            saved = zlib.decompress(self._path(sig, target_context.codegen()).read_bytes())
        except (OSError, zlib.error):
            return None
        return self._format.rebuild(target_context, pickle.loads(saved))

    def save_overload(self, sig: Any, cres: Any) -> None:
        if not self._format.check_cachable(cres):
            return
        path = self._path(sig, cres.codegen)
        partial = path.with_name(f"{uuid4().hex}.partial")
        with suppress(OSError):
            try:
                partial.write_bytes(zlib.compress(dumps(self._format.reduce(cres))))
                partial.replace(path)
            finally:
                partial.unlink(missing_ok=True)

    def _path(self, signature: Any, codegen: Any) -> Path:
        arguments, _ = normalize_signature(signature)
        # The tuple holds the system, the processor's name and its features, as Numba compiles for them.
        key = repr((codegen.magic_tuple(), list(map(_type_mark, arguments))))
        return Path(self.cache_path, f"{self._name}.{hashlib.sha256(key.encode()).hexdigest()[:16]}.nbc")


def _type_mark(kind: Any) -> Any:
    """A type's name, with the order of a named tuple's fields, which the name leaves out."""
    if isinstance(kind, types.BaseTuple):
        return getattr(kind, "fields", None), [_type_mark(part) for part in kind]  # type: ignore[attr-defined]
    return str(kind)
