"""What commands give to people: files, their names, and text."""

import os
import re
from collections.abc import Iterable
from hashlib import sha256
from pathlib import Path

from marl_runtime.errors import RunError
from marl_runtime.runs.folder import replacing

_LONGEST_NAME = 120


def file_name(text: str) -> str:
    """Users' text as one harmless part of a path: it cannot leave its folder, hide, or pass for a flag."""
    name = re.sub(r"^[.=+,-]|\.$|[^\w.=+,-]", "_", text) or "_"
    if len(name.encode()) > _LONGEST_NAME:
        name = f"{name.encode()[:_LONGEST_NAME].decode(errors='ignore')}-{digest(text)}"
    return name


def file_names(texts: Iterable[str]) -> dict[str, str]:
    """A name for each text. They differ even where the file system ignores case."""
    names: dict[str, str] = {}
    taken = set()
    for text in texts:
        name = file_name(text)
        names[text] = name = f"{name}-{digest(text)}" if name.casefold() in taken else name
        taken.add(name.casefold())
    return names


def readable(path: str | Path) -> str:
    """A path may hold bytes that are not text."""
    return os.fsencode(path).decode(errors="replace")


def digest(text: str) -> str:
    return sha256(os.fsencode(text)).hexdigest()[:8]


def make_folder(path: Path) -> None:
    try:
        path.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise RunError(f"Cannot make the folder {path}: {error.strerror}.") from None


def write_file(path: Path, content: bytes) -> Path:
    make_folder(path.parent)
    with replacing(path, comfort="") as file:
        file.write(content)
    return path
