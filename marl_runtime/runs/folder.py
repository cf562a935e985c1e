"""A run's folder: where each file lies, and writes that a kill or a full disk cannot leave half done."""

import json
import os
import re
import tomllib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path
from typing import IO, Any

from pydantic import TypeAdapter, ValidationError

from marl_runtime.errors import MarlError, RunError, UsageError
from marl_runtime.networks.settings import Whole
from marl_runtime.runs.code_record import CodeRecord
from marl_runtime.runs.locks import LOCK, locked
from marl_runtime.runs.migrations import format_1, migrated
from marl_runtime.runs.origins import Document, import_folders, located

_PARTIAL, _POLICIES = ".partial", "policies"
_INTACT = " What was saved before is intact, and `marl resume` goes on from it."


@contextmanager
def writing(path: Path, comfort: str = _INTACT) -> Iterator[None]:
    """Turn a failed write into an error that says what is safe."""
    try:
        yield
    except OSError as error:
        raise RunError(f"Cannot write {path}: {error.strerror or error}.{comfort}") from error


@contextmanager
def replacing(path: Path, comfort: str = _INTACT) -> Iterator[IO[bytes]]:
    """A file that takes the place of `path` once all of it is on disk."""
    partial = path.with_name(path.name + _PARTIAL)
    with writing(path, comfort):
        try:
            path.parent.mkdir(exist_ok=True)
            partial.unlink(missing_ok=True)  # In someone else's run it may be a link to anywhere.
            with partial.open("xb") as file:
                yield file
                file.flush()
                os.fsync(file.fileno())
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Turn content of the wrong shape into an error that names the file."""
    try:
        yield
    except MarlError:
        raise
    except (
        OSError,
        AssertionError,
        AttributeError,
        LookupError,
        TypeError,
        ValueError,
        RecursionError,
    ) as error:
        raise RunError(f"{path} is damaged: {type(error).__name__}: {error}") from error


def read_toml(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise UsageError(f"{path} is not UTF-8 text, which TOML requires. Save it as UTF-8.") from None
    except tomllib.TOMLDecodeError as error:
        raise UsageError(f"{path} is not valid TOML: {error}.") from None


def write_text(path: Path, text: str) -> None:
    with replacing(path) as file:
        file.write(text.encode())


def claim_numbered_folder(parent: Path, stem: str) -> Path:
    """Make `stem` + k, one above the highest k there is. Simultaneous callers get different folders."""
    with writing(parent, comfort=""):
        parent.mkdir(parents=True, exist_ok=True)
        numbers = (re.fullmatch(re.escape(stem) + r"([0-9]+)", entry.name) for entry in parent.iterdir())
        for number in count(max((int(found[1]) for found in numbers if found), default=0) + 1):
            try:
                (parent / f"{stem}{number}").mkdir()
            except FileExistsError:
                continue
            break
    return parent / f"{stem}{number}"


class RunFolder:
    def __init__(self, path: str | os.PathLike[str]) -> None:
        """`path` may also be one of the run's policy files, which then stands for its last policy."""
        named = Path(path).expanduser()
        is_policy = named.suffix == ".pt" and named.parent.name == _POLICIES and not named.is_dir()
        self.path = named.parent.parent if is_policy else named
        self.named_policy = named if is_policy else None
        self.config = self.path / "config.toml"
        self.description = self.path / "run.json"
        self.metrics = self.path / "metrics.jsonl"
        self.events = self.path / "events.out.tfevents.0.marl"
        self.checkpoints = self.path / "checkpoints"
        self.result = self.path / "result.json"
        """Exists only while the run is finished."""

    def policy(self, which: str | int) -> Path:
        """The file of "last", "best" or a step, which may be written as 200k or step-200000."""
        if self.named_policy:
            if which != "last":
                raise UsageError(f"{self.named_policy} is one policy already, so {which!r} cannot be chosen.")
            return self.named_policy
        if which in ("last", "best"):
            return self.path / _POLICIES / f"{which}.pt"
        try:
            step = TypeAdapter(Whole).validate_python(str(which).removeprefix("step-"))
        except ValidationError:
            raise UsageError(
                f"A run keeps its 'last' and its 'best' policy, and maybe those of some steps; not {which!r}."
            ) from None
        return self.path / _POLICIES / f"step-{step}.pt"

    def kept_policies(self) -> dict[int, Path]:
        """By step, in order."""
        found = (
            (re.fullmatch(r"step-([0-9]+)", x.stem), x) for x in (self.path / _POLICIES).glob("step-*.pt")
        )
        return dict(sorted((int(name[1]), path) for name, path in found if name))

    def drop_policies_after(self, step: int) -> None:
        """Those that were written after the checkpoint that the run goes on from."""
        for path in (path for kept, path in self.kept_policies().items() if kept > step):
            with writing(path):
                path.unlink()

    def require_whole_run(self) -> None:
        if self.named_policy:
            raise UsageError(f"{self.named_policy} is one policy, but this needs a whole run folder.")

    def require_run(self) -> None:
        if not self.config.is_file():
            reason = "it has no config.toml" if self.path.is_dir() else "there is no such folder"
            raise UsageError(f"{self.path} is not a run folder: {reason}.")

    def require_unused(self) -> None:
        """What a launch that was killed before it wrote its config leaves behind does not count."""
        if self.config.exists():
            raise UsageError(f"{self.path} already holds a run. Choose another folder, or use `marl resume`.")
        leftovers = (LOCK, self.config.name + _PARTIAL)
        if self.path.is_file() or (
            self.path.is_dir() and any(not p.name.startswith(leftovers) for p in self.path.iterdir())
        ):
            raise UsageError(f"{self.path} exists and is not an empty folder. Choose another.")

    @contextmanager
    def locked(self) -> Iterator[None]:
        self.require_whole_run()
        with writing(self.path, comfort=""):
            self.path.mkdir(parents=True, exist_ok=True)
        with locked(self.path, f"Another process is writing the run in {self.path}."):
            yield

    @contextmanager
    def restored_on_failure(self) -> Iterator[None]:
        """An error that comes before the next checkpoint leaves the folder as it was."""
        paths = (
            self.config,
            self.description,
            self.metrics,
            self.events,
            *map(self.policy, ("last", "best")),
        )
        with writing(self.path, comfort=""):
            before = {path: path.read_bytes() if path.exists() else None for path in (*paths, self.result)}
        saved = self._checkpoint_files()
        try:
            yield
        except Exception:
            if self._checkpoint_files() <= saved:
                with suppress(OSError, RunError):  # The first error says more.
                    for path, content in before.items():
                        _put_back(path, content)
            raise

    def written_documents(self) -> list[Document]:
        """`config.toml`, and `run.json` if there is one, just as they stand."""
        self.require_run()
        documents = {self.config: read_toml(self.config)}
        if self.description.exists():
            documents[self.description] = self._written_description()
        for path, document in documents.items():
            with reading(path):
                located(document, self.path), import_folders(document, self.path)
        return list(documents.values())

    def read_description(self) -> dict[str, Any]:
        self.require_run()
        written = self._written_description()
        with reading(self.description):
            return migrated(
                located(written, self.path), written["format"], format_1.description, self.description
            )

    def read_code(self) -> CodeRecord:
        with reading(self.description):
            return CodeRecord.saved_in(self.read_description(), self.path)

    def _written_description(self) -> dict[str, Any]:
        if not self.description.exists():
            raise RunError(f"The run in {self.path} has saved nothing yet. Use `marl resume`.")
        with reading(self.description):
            return {**json.loads(self.description.read_text(encoding="utf-8"))}

    def _checkpoint_files(self) -> set[tuple[Path, int]]:
        return {(path, path.stat().st_mtime_ns) for path in self.checkpoints.glob("step-*.pt")}


def _put_back(path: Path, content: bytes | None) -> None:
    if content is None:
        path.unlink(missing_ok=True)
    elif not path.exists() or path.read_bytes() != content:
        with replacing(path) as file:
            file.write(content)
