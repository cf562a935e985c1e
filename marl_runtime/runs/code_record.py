"""The digests of the code that a run was trained with, and what has changed since."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from marl_runtime.errors import UsageError
from marl_runtime.references.holding import HeldCode
from marl_runtime.references.loading import load_reference
from marl_runtime.references.objects import lives_in_this_process, outline
from marl_runtime.references.sources import SourceFile
from marl_runtime.runs.origins import ORIGIN, Document, locate, relative_path


@dataclass(frozen=True)
class CodeRecord:
    files: dict[Path, str]
    objects: dict[str, str]
    """For each key that was given a lambda or the like, a digest of its instructions."""

    @classmethod
    def of(cls, code: HeldCode, references: Iterable[tuple[str, str]]) -> "CodeRecord":
        """The code that has been loaded so far, and that which `references` name, by key and text."""
        objects: dict[str, str] = {}
        for key, text in references:
            if lives_in_this_process(text):
                value = load_reference(text)
                if key == "callbacks":  # Each counts by itself, and what an instance holds is not code.
                    value = value if callable(value) else type(value)
                    key = f"callback {getattr(value, '__name__', '')}"
                found = outline(value)
                objects[key] = objects.get(key, "") + found.instructions
                for module in found.modules:
                    code.add_module(module)
            elif key != "scenario":  # Building the env loads that.
                load_reference(text)
        return cls({x.path: x.digest for x in code.files().values() if x.text}, objects)

    @classmethod
    def saved_in(cls, description: Document, folder: Path) -> "CodeRecord":
        if ORIGIN not in description:
            return cls({}, {})
        saved = description["code"]
        return cls({locate(x, description, folder): y for x, y in saved["files"].items()}, saved["objects"])

    def to_json(self, folder: Path) -> dict[str, Any]:
        return {
            "files": {relative_path(x, folder): y for x, y in self.files.items()},
            "objects": self.objects,
        }

    def changes(self, now: "CodeRecord", is_same_scenario: bool = True) -> list[str]:
        """What is not as recorded. A file that has only moved is no change."""
        new_names = {path.name for path in now.files.keys() - self.files}  # Such a file may replace another.

        def is_kept(path: Path, digest: str) -> bool:
            if path in now.files:
                return now.files[path] == digest
            # What the scenario imports by a computed name may not have been loaded this time.
            is_unseen = is_same_scenario and path.name not in new_names
            return digest in now.files.values() or (is_unseen and _digest_on_disk(path) == digest)

        changed = [str(path) for path, digest in self.files.items() if not is_kept(path, digest)]
        return changed + [f"the {key}" for key, x in self.objects.items() if now.objects.get(key, x) != x]

    def without(self, files: Iterable[str]) -> "CodeRecord":
        left_out = set(map(Path, files))
        return CodeRecord({path: x for path, x in self.files.items() if path not in left_out}, self.objects)

    def limited_to(self, other: "CodeRecord") -> "CodeRecord":
        return CodeRecord({path: x for path, x in self.files.items() if path in other.files}, self.objects)


def changed_code_error(run: Path, changes: list[str]) -> UsageError:
    return UsageError(
        f"Code has changed since the run in {run} was trained: {', '.join(changes)}. Undo the edit, or start "
        "a new run. To go on with the new code, add --accept-code-changes, or accept_code_changes=True in "
        "Python."
    )


def _digest_on_disk(path: Path) -> str | None:
    with suppress(OSError):
        return SourceFile.read(path).digest if path.is_file() else None
    return None
