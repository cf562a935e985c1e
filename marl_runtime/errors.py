"""Errors whose message is all that a user needs; the command line prints them without a traceback."""

from collections.abc import Iterable
from difflib import get_close_matches

_MOST_NAMES_LISTED = 30


class MarlError(Exception):
    """Base of every error that this package raises on purpose."""


class UsageError(MarlError, ValueError):
    """The caller's input is wrong: a name, a setting, an action or a file."""


class EnvError(MarlError, RuntimeError):
    """An env raised, hung, died or broke its own declared spaces."""


class RunError(MarlError, RuntimeError):
    """A run cannot go on, or its folder cannot be read or written."""


class Interrupted(KeyboardInterrupt):
    """A signal stopped a run, which saved a checkpoint first. Like Ctrl-C, it passes `except Exception`."""

    def __init__(self, message: str, signal_number: int) -> None:
        super().__init__(message)
        self.signal_number = signal_number


def unknown_name(kind: str, found: object, known: Iterable[object]) -> UsageError:
    """The error for a name that does not exist, with the nearest ones that do."""
    names = [str(name) for name in known]
    nearest = get_close_matches(str(found), names, n=3)
    message = f"Unknown {kind} {found!r}."
    if nearest:
        message += f" Did you mean {' or '.join(map(repr, nearest))}?"
    if names and (len(names) <= _MOST_NAMES_LISTED or not nearest):
        rest = len(names) - _MOST_NAMES_LISTED
        message += f" Known: {', '.join(names[:_MOST_NAMES_LISTED])}"
        message += f" and {rest} more." if rest > 0 else "."
    return UsageError(message)
