"""Envs written as arrays and plain functions, and compiled with Numba; also the learners' kernels.

Numba is imported only when something is compiled.
"""

from collections.abc import Callable
from typing import Any

from marl_runtime.compiled.env import CompiledVectorEnv
from marl_runtime.compiled.game import Game
from marl_runtime.compiled.pictures import GridPicture
from marl_runtime.compiled.randomness import integer, normal, shuffle, uniform

__all__ = [
    "CompiledVectorEnv",
    "Game",
    "GridPicture",
    "compiled",
    "integer",
    "normal",
    "pettingzoo_env",
    "shuffle",
    "uniform",
]


def compiled(function: Callable[..., Any]) -> Any:
    """A kernel, compiled on its first call with each kind of arguments. Define what it uses before it."""
    from marl_runtime.compiled.jit.linker import compile_kernel

    return compile_kernel(function)


def pettingzoo_env(game: Game, name: str = "game", render_mode: str | None = None) -> Any:
    """One copy of `game` as a PettingZoo env: an `AECEnv` if it is turn-based, else a `ParallelEnv`."""
    from marl_runtime.compiled.views import ParallelView, TurnBasedView  # PettingZoo is slow to import.

    return (TurnBasedView if game.turn_based else ParallelView)(game, name, render_mode)
