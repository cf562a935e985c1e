"""Opening a saved run. Whatever may load the code that a run names goes through `opened`."""

import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from marl_runtime.references.holding import HeldCode, holding_code
from marl_runtime.runs.code_record import CodeRecord
from marl_runtime.runs.folder import RunFolder
from marl_runtime.runs.origins import import_folders
from marl_runtime.runs.trust import is_own, require_own


@dataclass(frozen=True)
class OpenRun:
    folder: RunFolder
    code: HeldCode

    def recorded_code(self) -> CodeRecord:
        return self.folder.read_code() if self.folder.description.exists() else CodeRecord({}, {})

    def warn_of(self, changes: list[str]) -> None:
        if changes:
            logging.getLogger("marl_runtime").warning(
                "Code has changed since the run in %s was trained: %s. Results are those of the new code.",
                self.folder.path,
                ", ".join(changes),
            )


@contextmanager
def opened(run: str | os.PathLike[str], trust: bool, new_scenario: bool = False) -> Iterator[OpenRun]:
    """Check that the run's code may be loaded, and hold it. With a `new_scenario`, the run's is not used."""
    folder = RunFolder(run)
    documents = folder.written_documents()
    if not trust:
        require_own(documents, folder.path, unused="scenario" if new_scenario else "")
    with holding_code(separately=False) as code:
        for document in documents:
            if trust or is_own(document, folder.path):
                code.add_folders(*import_folders(document, folder.path))
        yield OpenRun(folder, code)
