"""Brings what an earlier version wrote up to date, as it is read. Nothing here imports torch.

Each file states its own format, because a resume replaces an old folder's files one at a time.
"""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from marl_runtime.errors import RunError

FORMAT = 2


def migrated(content: Any, found: Any, from_format_1: Callable[[Any], Any], path: Path) -> Any:
    """The `content` of the file at `path`, which states the format `found`, in the present format."""
    if found == FORMAT:
        return content
    if found != 1:
        raise RunError(f"{path} has format {found!r}, but this version reads {FORMAT}. Upgrade marl-runtime.")
    try:
        return from_format_1(content)
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise RunError(f"{path} is damaged: {error!r}") from error
