"""Where text for people goes."""

from rich.console import Console

_WIDTH_OFF_TERMINAL = 1000


def text_console(quiet: bool = False) -> Console:
    """Names come from users, so nothing is read as markup, and no line is broken to fit a pipe."""
    console = Console(markup=False, highlight=False, emoji=False, quiet=quiet)
    if not console.is_terminal:
        console.width = _WIDTH_OFF_TERMINAL
    return console
