"""Multi-agent reinforcement learning for agents that are not alike."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from marl_runtime.experiments.critics import load_critics
    from marl_runtime.experiments.metrics_table import load_metrics
    from marl_runtime.factory import make_vec_env
    from marl_runtime.training.api import resume, train
    from marl_runtime.training.callbacks.base import Callback
    from marl_runtime.training.playing import load_policy

__version__ = "0.1.0"
__all__ = ["Callback", "load_critics", "load_metrics", "load_policy", "make_vec_env", "resume", "train"]

# Imported on first use, so that env workers and `marl --help` never load torch.
_HOMES = {
    "Callback": "marl_runtime.training.callbacks.base",
    "load_critics": "marl_runtime.experiments.critics",
    "load_metrics": "marl_runtime.experiments.metrics_table",
    "load_policy": "marl_runtime.training.playing",
    "make_vec_env": "marl_runtime.factory",
    "resume": "marl_runtime.training.api",
    "train": "marl_runtime.training.api",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)
