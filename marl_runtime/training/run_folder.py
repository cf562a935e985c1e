"""A run's folder: where each file lies, and writes that a kill or a full disk cannot leave half done."""

import json
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from typing import IO, Any

from filelock import FileLock, Timeout

from marl_runtime.errors import RunError, UsageError
from marl_runtime.training.migrations import format_1, migrated

_PARTIAL = ".partial"


@contextmanager
def writing(
    path: Path, comfort: str = " What was saved before is intact, and `marl resume` goes on from it."
) -> Iterator[None]:
    """Turn a failed write into an error that says what is safe."""
    try:
        yield
    except OSError as error:
        raise RunError(f"Cannot write {path}: {error.strerror or error}.{comfort}") from error


@contextmanager
def replacing(path: Path) -> Iterator[IO[bytes]]:
    """A file that takes the place of `path` once all of it is on disk."""
    partial = path.with_name(path.name + _PARTIAL)
    with writing(path):
        try:
            path.parent.mkdir(exist_ok=True)
            with partial.open("wb") as file:
                yield file
                file.flush()
                os.fsync(file.fileno())
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)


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
        self.path = Path(path).expanduser()
        self.config = self.path / "config.toml"
        self.description = self.path / "run.json"
        self.metrics = self.path / "metrics.jsonl"
        self.events = self.path / "events.out.tfevents.0.marl"
        self.checkpoints = self.path / "checkpoints"
        self.result = self.path / "result.json"
        """Exists only while the run is finished."""
        self._lock = self.path / ".lock"

    def policy(self, which: str) -> Path:
        if which not in ("last", "best"):
            raise UsageError(f"A run keeps its 'last' and its 'best' policy, not {which!r}.")
        return self.path / "policies" / f"{which}.pt"

    def require_run(self) -> None:
        if not self.config.is_file():
            reason = "it has no config.toml" if self.path.is_dir() else "there is no such folder"
            raise UsageError(f"{self.path} is not a run folder: {reason}.")

    def require_unused(self) -> None:
        """What a launch that was killed before it wrote its config leaves behind does not count."""
        if self.config.exists():
            raise UsageError(f"{self.path} already holds a run. Choose another folder, or use `marl resume`.")
        leftovers = (self._lock.name, self.config.name + _PARTIAL)
        if self.path.is_file() or (
            self.path.is_dir() and any(p.name not in leftovers for p in self.path.iterdir())
        ):
            raise UsageError(f"{self.path} exists and is not an empty folder. Choose another.")

    @contextmanager
    def locked(self) -> Iterator[None]:
        """The system releases the lock when its process dies, so none is ever stale."""
        lock = FileLock(self._lock)
        with writing(self.path, comfort=""):
            self.path.mkdir(parents=True, exist_ok=True)
            try:
                lock.acquire(blocking=False)
            except Timeout:
                raise RunError(f"Another process is writing the run in {self.path}.") from None
        try:
            yield
        finally:
            lock.release()

    def read_description(self) -> dict[str, Any]:
        self.require_run()
        try:
            description = json.loads(self.description.read_text(encoding="utf-8"))
            found = description["format"]
        except FileNotFoundError:
            raise RunError(f"The run in {self.path} has saved nothing yet. Use `marl resume`.") from None
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise RunError(f"{self.description} is damaged: {error}") from None
        return migrated(description, found, format_1.description, self.description)
