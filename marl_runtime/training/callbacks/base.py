"""The class that every callback extends."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, ClassVar, Self

if TYPE_CHECKING:
    from marl_runtime.envs.contract import Step
    from marl_runtime.training.run import Run


class Callback:
    """Override the hooks that you need. Each may use `run.step`, `run.env`, `run.log` and `run.stop`."""

    is_logger: ClassVar[bool] = False
    """A logger only passes numbers on. It is called after the others, and sees each line once it is whole."""
    _constructor_arguments: tuple[tuple[Any, ...], dict[str, Any]]

    def __new__(cls, /, *args: Any, **kwargs: Any) -> Self:
        # Kept so that a run can record how to build this callback again.
        callback = super().__new__(cls)
        vars(callback)["_constructor_arguments"] = args, kwargs
        return callback

    def __init__(self) -> None:
        """Takes no options. Without it, `__new__` would let any pass in silence."""

    def on_start(self, run: Run) -> None:
        """Before the first step, and again on each resume."""

    def on_step(self, run: Run, step: Step) -> None:
        """All envs have taken `step`. The learners see it next."""

    def on_update(self, run: Run) -> None:
        """After a step at which any learner updated its networks."""

    def on_evaluation(self, run: Run, metrics: dict[str, Any]) -> None:
        """`metrics` is the line that holds the evaluation's scores."""

    def on_log(self, run: Run, metrics: dict[str, Any]) -> None:
        """`metrics` is a line of `metrics.jsonl`."""

    def on_end(self, run: Run) -> None:
        """The run has finished, been interrupted or failed. `run.is_finished` is true only for the first."""

    def state_dict(self) -> Any:
        """What a checkpoint must hold for this callback: plain values, arrays and tensors, in containers."""
        return {}

    def load_state_dict(self, state: Any) -> None:
        """Take back what `state_dict` gave."""
