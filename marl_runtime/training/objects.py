"""Names for the Python objects that callers pass in place of references, so that a config can hold them."""

import inspect
import sys
import uuid
from pathlib import Path
from typing import Any

from marl_runtime.errors import UsageError

_UNNAMED_PREFIX = "unnamed_"
_unnamed: dict[str, Any] = {}


def reference_to(value: Any) -> str:
    """A name for `load_reference`. It holds in any process if `value` can be imported, else in this one."""
    module, name = sys.modules.get(getattr(value, "__module__", "")), getattr(value, "__qualname__", "")
    if module is not None and getattr(module, name, None) is value:
        file = getattr(module, "__file__", None)
        # Importing the main script again would start its training again.
        if file is None or module.__name__ == "__main__" or module.__package__ or "site-packages" in file:
            return f"{module.__name__}:{name}"
        return f"{Path(inspect.getfile(module)).resolve()}:{name}"
    key = next((key for key, known in _unnamed.items() if known is value), _UNNAMED_PREFIX + uuid.uuid4().hex)
    _unnamed[key] = value
    return f"{__name__}:{key}"


def lives_in_this_process(reference: str) -> bool:
    return reference.startswith((f"{__name__}:", "__main__:"))


def __getattr__(name: str) -> Any:
    if not name.startswith(_UNNAMED_PREFIX):
        raise AttributeError(name)
    if name not in _unnamed:
        raise UsageError(
            "This run was given a Python object that cannot be imported, such as a lambda. Pass the "
            "scenario again, as in resume(run, scenario=...), or name the object as file.py:name in the "
            "run's config.toml and run.json."
        )
    return _unnamed[name]
