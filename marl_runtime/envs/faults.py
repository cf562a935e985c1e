"""Errors that say which env went wrong, in the same words on every back end."""

import traceback
from pathlib import Path

from marl_runtime.envs.adapters.older_code import fix_for
from marl_runtime.envs.values import Mismatch
from marl_runtime.errors import EnvError, MarlError

ENV_FAILURES = (Exception, SystemExit)
"""What is caught around an env's own code."""

_PACKAGE = str(Path(__file__).parent)


def env_failure(where: str, doing: str, error: BaseException) -> MarlError:
    """The error to raise when `error` came out of an env. Its text holds the env's part of the traceback."""
    if isinstance(error, Mismatch):
        return EnvError(f"{where}: {error}.")
    fix = fix_for(error)
    advice = f"\nFix: {fix}" if fix and fix not in str(error) else ""
    if type(error).__module__ == MarlError.__module__ and isinstance(error, MarlError):
        return type(error)(f"{where}: {error}{advice}")
    frames = [
        frame
        for frame in traceback.extract_tb(error.__traceback__)
        if not frame.filename.startswith(_PACKAGE)
    ]
    summary = "".join(traceback.format_exception_only(error)).strip()
    trace = f"\nTraceback of the env:\n{''.join(traceback.format_list(frames))}" if frames else ""
    return EnvError(f"{where}: {doing} raised {summary}{advice}{trace}".rstrip())
