"""Files of tensors, arrays and plain values. Reading one never runs code, and damage is noticed."""

import pickle
import zipfile
import zlib
from collections import OrderedDict
from collections.abc import Callable
from pathlib import Path
from typing import IO, Any

import numpy as np
import torch

from marl_runtime.errors import RunError
from marl_runtime.runs.folder import replacing
from marl_runtime.runs.migrations import FORMAT, migrated

_ARRAY = "numpy array"
_DAMAGE = (
    OSError,
    EOFError,
    RuntimeError,
    ValueError,
    zipfile.BadZipFile,
    zlib.error,
    pickle.UnpicklingError,
)


def _pack(value: Any) -> Any:
    """Arrays become tagged tensors on the same memory, since torch's safe loader takes no arrays."""
    if isinstance(value, np.ndarray):
        flat = np.require(value, requirements=("C", "W")).reshape(-1).view(np.uint8)
        return {_ARRAY: (torch.from_numpy(flat), value.dtype.str, value.shape)}
    if isinstance(value, dict):
        return {key: _pack(inner) for key, inner in value.items()}
    if isinstance(value, list | tuple):
        return (list if isinstance(value, list) else tuple)(map(_pack, value))
    return value.item() if isinstance(value, np.generic) else value


def _unpack(value: Any) -> Any:
    if isinstance(value, torch.Tensor):
        return value.clone()  # Optimisers keep what they are given, and Windows cannot delete a mapped file.
    if isinstance(value, dict) and _ARRAY in value:
        flat, dtype, shape = value[_ARRAY]
        return (flat.numpy().view(dtype) if len(flat) else np.empty(0, dtype)).reshape(shape)
    if isinstance(value, dict):
        return {key: _unpack(inner) for key, inner in value.items()}
    return type(value)(map(_unpack, value)) if isinstance(value, list | tuple) else value


def _save(value: dict[str, Any], notes: dict[str, Any], file: IO[bytes]) -> None:
    marked = OrderedDict(_pack(value))
    vars(marked).update(notes, format=FORMAT)  # Not as keys: those of a policy file are the policies' names.
    try:
        torch.save(marked, file)
    except RuntimeError as error:
        # Torch reports a full disk as a mismatch of offsets, with the real cause behind it.
        if isinstance(error.__context__, OSError):
            raise error.__context__ from None
        raise


def write_tensors(path: Path, value: dict[str, Any], **notes: Any) -> None:
    with replacing(path) as file:
        _save(value, notes, file)


def read_tensors(path: Path, from_format_1: Callable[[Any], Any]) -> tuple[Any, dict[str, Any]]:
    """The value in the present format, and the notes. Their `format` is the one that the file has."""
    try:
        with zipfile.ZipFile(path) as archive:
            if archive.testzip() is not None:  # Torch itself does not check the sums that it writes.
                raise ValueError("a checksum does not match")
        marked = torch.load(path, map_location="cpu", weights_only=True, mmap=True)
        value = _unpack(marked)
    except _DAMAGE as error:
        reason = "it holds more than weights" if isinstance(error, pickle.UnpicklingError) else str(error)
        raise RunError(f"Cannot read {path}: {reason.rstrip('.')}.") from None
    notes = {"format": 1} | getattr(marked, "__dict__", {})
    return migrated(value, notes["format"], from_format_1, path), notes
