"""A compiled game that stands in for a Gymnasium env of another package, under that env's `gym:` name."""

import hashlib
import sys
from collections.abc import Callable
from dataclasses import dataclass, replace
from importlib.machinery import PathFinder
from importlib.util import find_spec
from inspect import signature
from pathlib import Path
from typing import Any, ClassVar

import gymnasium

from marl_runtime.compiled.game import Game
from marl_runtime.compiled.options import UncoveredOption, check_render_mode, refuse_unknown
from marl_runtime.envs.lookup import make_gymnasium
from marl_runtime.envs.validation import check_whole_number
from marl_runtime.errors import UsageError
from marl_runtime.references.loading import load_module


@dataclass(frozen=True)
class GymTask:
    """One id, with the options that the package registers for it, or would by its scheme of names."""

    env_id: str
    options: dict[str, Any]

    package: ClassVar[str]
    version: ClassVar[str]
    entry_point: ClassVar[str]
    digests: ClassVar[dict[str, str]]
    """Of the package's files that the game has been compared with."""
    make: ClassVar[Callable[..., Game]]

    def game(self, /, max_episode_steps: Any = None, render_mode: Any = None, **options: Any) -> Game:
        """As in `gymnasium.make`, `max_episode_steps` is a further limit, and never lifts the env's own."""
        make = type(self).make
        try:
            refuse_unknown(options, list(dict.fromkeys([*signature(make).parameters, "max_episode_steps"])))
            check_render_mode(render_mode)
            game = make(**self.options | options)
            if render_mode == "human":
                raise UncoveredOption("render_mode='human' is not compiled; 'rgb_array' is.")
            if max_episode_steps in (None, -1):
                return game
            limit = check_whole_number("max_episode_steps", max_episode_steps, 1)
            return replace(game, max_steps=min(limit, game.max_steps or limit))
        except UsageError as error:
            raise type(error)(f"gym:{self.package}:{self.env_id}: {error}") from None

    def original(self, /, render_mode: str | None = None, **options: Any) -> Any:
        """The package's own env, also for an id that the package leaves unregistered."""
        load_module(self.package)
        if self.env_id not in gymnasium.registry:
            gymnasium.register(self.env_id, self.entry_point, kwargs=self.for_original(self.options))
        options |= {"render_mode": render_mode} if render_mode else {}
        return make_gymnasium(self.package, self.env_id, **self.for_original(options))

    def for_original(self, options: dict[str, Any]) -> dict[str, Any]:
        """`options` in the form that the package takes."""
        return options

    def require_published(self) -> None:
        """Refuse to stand in for rules that someone has changed. The package need not be installed."""
        spec = None if self.package in sys.modules else PathFinder.find_spec(self.package, [str(Path.cwd())])
        spec = spec if spec and spec.origin else find_spec(self.package)
        if spec and spec.origin:
            folder = Path(spec.origin).parent
            if any(_digest(folder / file) != digest for file, digest in self.digests.items()):
                raise UncoveredOption(f"{folder} is not {self.package} {self.version} as it was published.")
        if registered := gymnasium.registry.get(self.env_id):
            expected = self.entry_point, self.for_original(self.options)
            if (registered.entry_point, registered.kwargs) != expected or registered.max_episode_steps:
                raise UncoveredOption(f"{self.env_id} has been registered anew, with other settings.")


def _digest(file: Path) -> str | None:
    return hashlib.sha256(file.read_bytes().replace(b"\r\n", b"\n")).hexdigest() if file.is_file() else None
