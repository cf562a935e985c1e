"""Calls the callbacks of a run in order, and keeps their states."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from typing import TYPE_CHECKING, Any

from marl_runtime.envs.vector.carried.packing import pack, same, unpack
from marl_runtime.training.callbacks.base import Callback

if TYPE_CHECKING:
    from marl_runtime.training.run import Run

SavedStates = list[tuple[str, Any]]
"""The name of each callback's class, and its packed state."""


class CallbackList:
    def __init__(self, callbacks: Sequence[Callback]) -> None:
        self.acting = [callback for callback in callbacks if not callback.is_logger]
        self.loggers = [callback for callback in callbacks if callback.is_logger]
        self.all = self.acting + self.loggers

    def having(self, hook: str) -> list[Callback]:
        """Those that override a hook, so that one which nobody uses costs a step nothing."""
        default = getattr(Callback, hook)
        return [each for each in self.all if getattr(getattr(each, hook), "__func__", None) is not default]

    def start(
        self, run: "Run", saved: SavedStates, cleanup: ExitStack, after_end: Callable[[], None]
    ) -> None:
        """Each callback leaves `on_start` with its saved state. `cleanup` ends those that have started."""
        waiting = list(saved)
        loggers, acting = cleanup.enter_context(ExitStack()), ExitStack()
        cleanup.callback(after_end)
        cleanup.enter_context(acting)
        for callback in self.all:
            index = next((i for i, (name, _) in enumerate(waiting) if name == type(callback).__name__), None)
            state = None if index is None else waiting.pop(index)
            if state:
                with suppress(AttributeError):  # What takes the state may be built only by `on_start`.
                    call(callback, "load_state_dict", unpack(state[1]))
            call(callback, "on_start", run)
            (loggers if callback.is_logger else acting).callback(call, callback, "on_end", run)
            now = _state_of(callback)  # One that cannot be saved is refused before any training.
            if state and not same(now, state[1]):
                call(callback, "load_state_dict", unpack(state[1]))

    def states(self) -> SavedStates:
        return [(type(callback).__name__, _state_of(callback)) for callback in self.all]


def call(callback: Callback, method: str, *arguments: Any) -> Any:
    """An error keeps its type, since a caller may be waiting for it, as Optuna does for `TrialPruned`."""
    try:
        return getattr(callback, method)(*arguments)
    except Exception as error:
        error.add_note(
            f"It was raised in the callback {type(callback).__name__}.{method}. What the run has saved is "
            "intact, and `marl resume` goes on from it; add --accept-code-changes after an edit."
        )
        raise


def _state_of(callback: Callback) -> Any:
    return pack(call(callback, "state_dict"), f"{type(callback).__name__}.state_dict()")
