"""The `args` that marlbenchmark's form of `make_world` takes."""

from argparse import Namespace
from typing import Any

from marl_runtime.envs.particles.forks import Fork, defaults_of

USUAL_LENGTH = 25
_USUAL = {"episode_length": USUAL_LENGTH, "num_agents": 3, "num_landmarks": 3}


class Arguments(Namespace):
    """The given values, and behind them the fork's defaults. It notes which are read.

    The defaults are looked up only when one is needed, so that a run that names every value which its env
    reads does not depend on the fork's config.py and script.
    """

    __slots__ = ("_fork", "_has_defaults", "names_read")

    def __init__(self, values: dict[str, Any], fork: Fork | None) -> None:
        self.names_read: set[str] = set()
        self._fork, self._has_defaults = fork, False
        _values(self).update(values)

    def __getattribute__(self, name: str) -> Any:
        if name == "__dict__":
            self.names_read.update(_values(self))
        elif name in _values(self):
            self.names_read.add(name)
        return super().__getattribute__(name)

    def __getattr__(self, name: str) -> Any:
        if not name.startswith("_"):
            self._add_defaults()
        if name not in _values(self):
            raise AttributeError(f"the scenario reads args.{name}. Give it as --set env.{name}=VALUE")
        return getattr(self, name)

    def __reduce__(self) -> tuple[Any, ...]:
        self._add_defaults()
        return Namespace, (), dict(vars(self))

    def _add_defaults(self) -> None:
        if not self._has_defaults:
            defaults = _USUAL | (vars(self._fork.read_arguments(defaults_of)) if self._fork else {})
            _values(self).update(defaults | _values(self))
            self._has_defaults = True


def _values(args: Arguments) -> dict[str, Any]:
    return object.__getattribute__(args, "__dict__")
