"""Whether a run takes the GPU."""

import math
from itertools import pairwise
from typing import Any

import torch
from gymnasium.spaces import flatdim

from marl_runtime.config.plan import Plan
from marl_runtime.envs.contract import EnvSpec

LEAST_WORK_FOR_A_GPU = 500_000_000
"""In multiplications. marlbenchmark's recipes, with their 64 units, all stay below it."""
_MATRICES = {"none": 0, "gru": 6, "lstm": 8}


def choose_device(plan: Plan, spec: EnvSpec) -> tuple[str, str]:
    """The device for a machine with a visible GPU, and why."""
    work = sum(
        _rows(settings, int(plan.run.num_envs)) * _weights(settings, flatdim(spec.observation_spaces[agent]))
        for agent, settings in plan.agents.items()
        if hasattr(settings, "hidden")
    )
    size = (
        f"one batch takes {work / 1e6:,.0f} million multiplications in the policies, "
        f"and the GPU is used from {LEAST_WORK_FOR_A_GPU / 1e6:,.0f} million"
    )
    if work < LEAST_WORK_FOR_A_GPU:
        return "cpu", f"{size} (--set device=cuda takes it anyway)"
    try:
        # A GPU that this build of torch has no kernels for is still reported as available.
        torch.ones(1, device="cuda").add(1).item()
    except (RuntimeError, AssertionError) as error:
        return "cpu", f"torch cannot compute on this GPU: {str(error).strip().partition(chr(10))[0]}"
    return "cuda", size


def _rows(settings: Any, num_envs: int) -> int:
    """One agent's steps in a batch."""
    if hasattr(settings, "batch_size"):
        return settings.batch_size
    return math.ceil(settings.rollout_length * num_envs / settings.minibatches)


def _weights(settings: Any, inputs: int) -> int:
    widths = [inputs, *settings.hidden]
    recurrent = _MATRICES[settings.rnn] * settings.rnn_layers * widths[-1] ** 2
    return sum(first * second for first, second in pairwise(widths)) + recurrent
