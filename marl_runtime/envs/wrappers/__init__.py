"""Wrappers over whole batches. Each takes `agents=`, to apply to those agents only."""

from marl_runtime.envs.wrappers.actions import ClipAction, RescaleAction, TransformAction
from marl_runtime.envs.wrappers.base import VectorWrapper
from marl_runtime.envs.wrappers.gymnasium_view import GymnasiumView
from marl_runtime.envs.wrappers.observations import FrameStack, TransformObservation
from marl_runtime.envs.wrappers.rewards import EpisodeStatistics, TransformReward

__all__ = [
    "ClipAction",
    "EpisodeStatistics",
    "FrameStack",
    "GymnasiumView",
    "RescaleAction",
    "TransformAction",
    "TransformObservation",
    "TransformReward",
    "VectorWrapper",
]
