"""Which runs may name code. As Jupyter does for notebooks, a store outside the runs knows the user's own.

The store has an empty file for each `config.toml` and `run.json` that names code, called by a digest of all
that decides what code it runs.
"""

import logging
import os
from hashlib import sha256
from pathlib import Path

from marl_runtime.errors import UsageError
from marl_runtime.runs.origins import (
    OPTION_TABLES,
    ORIGIN,
    Document,
    file_of,
    import_folders,
    located,
    named_code,
)

_IMPORTABLE = (".py", ".pyc", ".so", ".pyd")


def record_as_own(document: Document, folder: Path) -> None:
    if not named_code(document):
        return
    entry = _entry(document, folder)
    try:
        entry.parent.mkdir(0o700, parents=True, exist_ok=True)
        entry.touch()
    except OSError as error:
        logging.getLogger("marl_runtime").warning(
            "Cannot write to %s (%s), so opening this run will need --trust. XDG_DATA_HOME can name another "
            "place.",
            entry.parent,
            error.strerror,
        )


def is_own(document: Document, folder: Path) -> bool:
    return bool(named_code(document)) and ORIGIN in document and os.path.exists(_entry(document, folder))


def require_own(documents: list[Document], folder: Path, unused: str = "") -> None:
    """Refuse a run that names code, other than under the key `unused`, unless this user wrote the names."""
    foreign = {
        _listed(key, text, document): None
        for document in documents
        for key, text in ([] if is_own(document, folder) else named_code(document))
        if key != unused
    }
    if foreign:
        listed = "\n".join(foreign)
        raise UsageError(
            f"The run in {folder} names code, and is not known to be as you trained it:\n{listed}\n"
            "Opening it may run that code. If you trust it, add --trust, or trust=True in Python."
        )


def _listed(key: str, text: str, document: Document) -> str:
    tables = {"scenario": ("env", "eval_env"), "callbacks": ("callback_options",)}.get(key, ())
    options = " and ".join(repr(document[table]) for table in tables if document.get(table))
    return f"  {key} = {text!r}" + (f", called with {options}" if options else "")


def _entry(document: Document, folder: Path) -> Path:
    options = {key: document[key] for key in OPTION_TABLES if key in document}
    facts = document[ORIGIN], named_code(document), options, _code_within(document, folder)
    store = Path(os.environ.get("XDG_DATA_HOME") or os.path.expanduser("~/.local/share"), "marl_runtime")
    return store / "trusted" / sha256(ascii(facts).encode()).hexdigest()


def _code_within(document: Document, folder: Path) -> list[tuple[str, str]]:
    """The run folder's own program files, if an import can reach them. They travel with the run."""
    top = folder.resolve()
    files = (file_of(text) for _, text in named_code(located(document, folder)))
    places = [Path.cwd(), *import_folders(document, folder), *(Path(file) for file in files if file)]
    if not any(x.is_relative_to(top) or x.resolve().is_relative_to(top) for x in places):
        return []
    found = [Path(parent, name) for parent, folders, names in os.walk(top) for name in (*folders, *names)]
    return [
        (str(path.relative_to(top)), sha256(path.read_bytes()).hexdigest() if path.is_file() else "")
        for path in sorted(found)
        if path.suffix in _IMPORTABLE or (path.is_symlink() and not path.resolve().is_relative_to(top))
    ]
