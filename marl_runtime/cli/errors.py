"""How every command ends: one clear line and a non-zero exit for what we foresaw, a traceback otherwise."""

import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from marl_runtime.errors import Interrupted, MarlError, UsageError

_SIGNAL_EXIT_BASE = 128


@contextmanager
def reported_errors() -> Iterator[None]:
    handler = logging.StreamHandler()
    handler.setFormatter(logging.Formatter("Warning: %(message)s"))
    logger = logging.getLogger("marl_runtime")
    logger.addHandler(handler)
    try:
        yield
    except Interrupted as stop:
        print(stop, file=sys.stderr)
        sys.exit(_SIGNAL_EXIT_BASE + stop.signal_number)
    except MarlError as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(2 if isinstance(error, UsageError) else 1)
    finally:
        logger.removeHandler(handler)


def clean_arguments(arguments: list[str]) -> list[str]:
    """A shell script saved with CRLF hands over its last word with a carriage return attached."""
    return [argument.rstrip("\r") for argument in arguments if set(argument) != {"\r"}]
