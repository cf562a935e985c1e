"""Users' source files: which they are, what they import, and which package they belong to."""

import ast
import sys
import sysconfig
import warnings
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, lru_cache
from hashlib import sha256
from pathlib import Path

PACKAGE_FILE = "__init__.py"
_LIBRARY_FOLDERS = (Path(sysconfig.get_path("stdlib")).resolve(), Path(__file__).resolve().parent.parent)


@dataclass(frozen=True)
class SourceFile:
    path: Path
    text: bytes

    @classmethod
    def read(cls, path: Path) -> "SourceFile":
        """A folder with no `__init__.py` is a package all the same, as if it had an empty one."""
        return cls(path, b"" if path.name == PACKAGE_FILE and not path.exists() else path.read_bytes())

    @property
    def digest(self) -> str:
        return sha256(self.text.replace(b"\r\n", b"\n")).hexdigest()  # Git may convert line ends.

    def is_current(self) -> bool:
        with suppress(OSError):
            return self.read(self.path) == self
        return False

    def imports(self, module: str) -> Iterator[str]:
        """All that its import statements may name, if it is called `module`. Not all of it is modules."""
        package = module.split(".")[: None if self.path.name == PACKAGE_FILE else -1]
        for level, parts in _import_statements(self.text):
            if level <= len(package):
                yield ".".join([*(package[: len(package) + 1 - level] if level else ()), *parts])

    def package_depth(self) -> int:
        """How many of the folders above it are packages. Its imports tell where `__init__.py` is missing."""
        folders, statements = list(self.path.parents)[:-1], _import_statements(self.text)
        depth = min(max((level for level, _ in statements), default=0), len(folders))
        for height, folder in enumerate(folders, 1):
            named = (parts for level, parts in statements if not level and parts[0] == folder.name)
            if height >= depth and any(len(parts) > 1 and _holds_module(folder, parts[1]) for parts in named):
                return height  # Its author's root lies above, even if that has an __init__.py too.
        while depth < len(folders) and (folders[depth] / PACKAGE_FILE).exists():
            depth += 1
        return depth

    def needs_package(self, name: str) -> bool:
        return any(level or parts[0] == name for level, parts in _import_statements(self.text))


@cache
def is_users(path: str) -> bool:
    """Whether a file or folder is neither Python's, nor ours, nor part of an installed library."""
    place = Path(path).resolve()
    installed = {"site-packages", "dist-packages"} & {*place.parts, *Path(path).parts}
    return not installed and not any(map(place.is_relative_to, _LIBRARY_FOLDERS))


def make_importable(folder: Path) -> None:
    # Last on the path, so that a user's file never hides an installed package.
    if str(folder) not in sys.path:
        sys.path.append(str(folder))


def _holds_module(folder: Path, name: str) -> bool:
    return (folder / name).is_dir() or (folder / f"{name}.py").is_file()


@lru_cache(maxsize=1024)
def _import_statements(text: bytes) -> list[tuple[int, list[str]]]:
    """The number of leading dots, and the parts of the name, for each name that is imported."""
    try:
        with warnings.catch_warnings(action="ignore"):
            nodes = ast.walk(ast.parse(text))
    except (SyntaxError, ValueError):
        return []  # Importing it reports that, and any warnings.
    found = []
    for node in nodes:
        if isinstance(node, ast.Import):
            found += [(0, alias.name.split(".")) for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            home = node.module.split(".") if node.module else []
            found += [(node.level, [*home, alias.name]) for alias in node.names]
    return found
