"""Libraries that only some commands need."""

from importlib.util import find_spec

from marl_runtime.errors import UsageError


def require_extra(extra: str, *modules: str) -> None:
    """Refuse before any work is done, with the command that installs what is missing."""
    if missing := [module for module in modules if find_spec(module) is None]:
        raise UsageError(
            f"This needs {' and '.join(missing)}, from the {extra!r} extra. "
            f'In your clone of marl-runtime, run: pip install ".[{extra}]"'
        )
