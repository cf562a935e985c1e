"""The multi-robot warehouse, compiled. It follows the rules of rware 2.0.0."""

from marl_runtime.warehouse.game import make
from marl_runtime.warehouse.tasks import find_task

__all__ = ["find_task", "make"]
