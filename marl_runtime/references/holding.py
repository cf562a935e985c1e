"""Holds users' code still: inside `holding_code`, each file is read once, however it is edited later.

Outside, Python would keep a module for ever by its name. Here the next hold sees edits, and a second copy of
a project gets its own modules.
"""

import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from hashlib import sha256
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from importlib.util import find_spec, spec_from_file_location
from itertools import accumulate
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any

from marl_runtime.errors import UsageError
from marl_runtime.references.sources import PACKAGE_FILE, SourceFile, is_users, make_importable

_imported: dict[str, SourceFile] = {}
"""The modules that a hold has put into `sys.modules`. Those that the caller imported are never replaced."""


class _Loader(SourceFileLoader):
    def __init__(self, name: str, source: SourceFile) -> None:
        super().__init__(name, str(source.path))
        self._source = source

    def get_data(self, path: Any) -> bytes:
        return self._source.text if path == self.path else super().get_data(path)

    def get_code(self, fullname: str | None) -> CodeType:
        # Cached bytecode would miss an edit that keeps the file's size and second.
        return compile(self._source.text, self.path, "exec", dont_inherit=True)

    def exec_module(self, module: ModuleType) -> None:
        _imported[self.name] = self._source
        super().exec_module(module)


class HeldCode:
    """An import finder that serves users' modules from the text that it first read."""

    def __init__(self, outer: "HeldCode | None" = None) -> None:
        self._sources: dict[str, SourceFile] = outer._sources if outer else {}
        self._names: dict[Path, str] = outer._names if outer else {}
        self._folders: list[Path] = [*outer._folders] if outer else []
        for folder in self._folders:
            make_importable(folder)
        self._used: dict[str, None] = {}
        self._named_modules: dict[str, None] = {}

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: Any = None
    ) -> ModuleSpec | None:
        if name not in self._sources:
            spec, file = self._search(name, path)
            if file is None:
                return spec
            self._sources[name] = SourceFile.read(file)
        self._used[name] = None
        return spec_from_file_location(
            name, self._sources[name].path, loader=_Loader(name, self._sources[name])
        )

    def add_folders(self, *folders: Path) -> None:
        """Look for users' modules here, before any other folder of theirs."""
        if new := [folder for folder in folders if folder not in self._folders]:
            self._folders += new
            for folder in new:
                make_importable(folder)
            if any(self._is_elsewhere(name) for name in _imported if "." not in name):
                self._forget_unused()

    def add_module(self, name: str) -> None:
        """Count a module, and all that it imports, among this code."""
        self._used[name] = self._named_modules[name] = None

    def add_file(self, path: Path) -> str:
        """The same for a file. Returns the name to import it by, which is the same in every process."""
        if path not in self._names:
            self._names[path] = self._place(SourceFile.read(path))
        self._used[self._names[path]] = None
        return self._names[path]

    def files(self) -> dict[str, SourceFile]:
        """The modules that were used so far, and those that their import statements can reach, by name."""
        found, waiting = dict[str, SourceFile | None](), list(self._used)
        while waiting:
            for name in accumulate(waiting.pop().split("."), "{}.{}".format):
                if name not in found:
                    found[name] = source = self._source(name, found.get(name.rpartition(".")[0]))
                    waiting += source.imports(name) if source else ()
                if found[name] is None:
                    break
        return {name: source for name, source in found.items() if source}

    def module_paths(self) -> list[Path]:
        """The file, or the outermost package, of each user's module that was asked for by name."""
        files = self.files()
        tops = (files.get(name.partition(".")[0]) for name in self._named_modules)
        return list(
            dict.fromkeys(
                top.path.parent if top.path.name == PACKAGE_FILE else top.path for top in tops if top
            )
        )

    def _search(self, name: str, path: Sequence[str] | None) -> tuple[ModuleSpec | None, Path | None]:
        """What Python finds, and the file if it is a user's."""
        spec = PathFinder.find_spec(name, path)
        if path is None and (spec is None or _is_users(spec)):
            own = PathFinder.find_spec(name, [str(folder) for folder in self._folders])
            if own and own.origin:
                spec = own
            elif own and not (spec and spec.origin):
                # A folder with no __init__.py. Python would join it to its namesakes in other projects.
                return own, next(f / name for f in self._folders if (f / name).is_dir()) / PACKAGE_FILE
        return spec, _users_file(spec)

    def _source(self, name: str, package: SourceFile | None) -> SourceFile | None:
        if name in self._sources:
            return self._sources[name]
        if name in sys.modules and name in _imported:
            source = _imported[name]
        elif file := self._locate(name, package):
            source = SourceFile.read(file)
        else:
            return None
        return self._sources.setdefault(name, source)

    def _locate(self, name: str, package: SourceFile | None) -> Path | None:
        """The user's file that importing `name` would give. It imports nothing."""
        if name == "__main__" or (package and package.path.name != PACKAGE_FILE):
            return None
        if package:
            spec = PathFinder.find_spec(name.rpartition(".")[2], [str(package.path.parent)])
        else:
            spec = getattr(sys.modules[name], "__spec__", None) if name in sys.modules else find_spec(name)
        folders = {*(spec.submodule_search_locations or ())} if spec and not spec.origin else set()
        if len(folders) == 1 and is_users(*folders):
            return Path(*folders, PACKAGE_FILE).resolve()
        return _users_file(spec)

    def _place(self, source: SourceFile) -> str:
        path, depth = source.path, source.package_depth()
        packages = list(path.parents)[:depth][::-1]
        self.add_folders(*(top.parent for top in packages[:1]), path.parent, *packages)
        files = [folder / PACKAGE_FILE for folder in packages] + [path] * (path.name != PACKAGE_FILE)
        parts = [file.parent.name if file.name == PACKAGE_FILE else file.stem for file in files]
        if packages and not any("." in part for part in parts) and self._claim_name(packages[0], source):
            for name, file in zip(accumulate(parts, "{}.{}".format), files, strict=True):
                self._sources.setdefault(name, source if file == path else SourceFile.read(file))
            return name
        name = f"_marl_file_{sha256(bytes(path) + source.text).hexdigest()[:16]}"
        self._sources[name] = source
        return name

    def _claim_name(self, package: Path, member: SourceFile) -> bool:
        """Whether the package can go by its folder's name, which another module may have taken."""
        name = package.name
        if name in _imported and _imported[name].path.parent != package:
            self._forget_unused()
        if name in sys.modules:
            is_free = package in (
                Path(place).resolve() for place in getattr(sys.modules[name], "__path__", ())
            )
        else:
            is_free = name not in sys.stdlib_module_names and (
                name not in self._sources or self._sources[name].path.parent == package
            )
        if not is_free and member.needs_package(name):
            raise UsageError(
                f"{member.path} needs its package {name!r}, but that name is taken by "
                f"{sys.modules.get(name, 'another module')}. Rename {package}, or do not import the other."
            )
        return is_free

    def _is_elsewhere(self, name: str) -> bool:
        if not any((folder / name).is_dir() or (folder / f"{name}.py").is_file() for folder in self._folders):
            return False
        return self._search(name, None)[1] != _imported[name].path

    def _forget_unused(self) -> None:
        self.files()
        _forget([name for name in _imported if name not in self._sources])


_holds: list[HeldCode] = []


@contextmanager
def holding_code(separately: bool = True, outer: HeldCode | None = None) -> Iterator[HeldCode]:
    """A hold inside another shares its text. It lists the files that it uses `separately`, or with those.

    `outer` is a hold of another process, to go on with.
    """
    if _holds and not separately:
        yield _holds[-1]
        return
    if not _holds and not all(source.is_current() for source in _imported.values()):
        _forget(list(_imported))
    held = HeldCode(_holds[-1] if _holds else outer)
    adopt_code(held)
    try:
        yield held
    finally:
        _holds.remove(held)
        with suppress(ValueError):
            sys.meta_path.remove(held)


def held_code() -> HeldCode | None:
    """For another process to adopt."""
    if not _holds:
        return None
    _holds[-1].files()
    return _holds[-1]


def adopt_code(held: HeldCode | None) -> None:
    if held is not None:
        earlier = [index for index, x in enumerate(sys.meta_path) if x is PathFinder or x in _holds]
        sys.meta_path.insert(earlier[0], held)
        _holds.append(held)


def _forget(names: list[str]) -> None:
    for name in names:
        del _imported[name]
        package, _, own = name.rpartition(".")
        if (module := sys.modules.pop(name, None)) and getattr(sys.modules.get(package), own, None) is module:
            delattr(sys.modules[package], own)


def _users_file(spec: ModuleSpec | None) -> Path | None:
    file = Path((spec and spec.origin) or "")
    # A file that is a link stays where Python sees it, beside its package and its data.
    return file.parent.resolve() / file.name if file.suffix == ".py" and is_users(str(file)) else None


def _is_users(spec: ModuleSpec) -> bool:
    return all(map(is_users, [spec.origin] if spec.origin else spec.submodule_search_locations or ()))
