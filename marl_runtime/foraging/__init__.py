"""Level-based foraging, compiled. It follows the rules of lbforaging 2.0.0."""

from marl_runtime.foraging.game import make
from marl_runtime.foraging.tasks import find_task

__all__ = ["find_task", "make"]
