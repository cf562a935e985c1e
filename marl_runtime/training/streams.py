"""The global random streams of torch, NumPy and Python, which learners and users' functions draw from."""

import random
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from numpy.random.mtrand import set_bit_generator

from marl_runtime.envs.vector.streams import callers_streams_kept


@contextmanager
def own_streams(seed: int, device: torch.device) -> Iterator[int]:
    """Seed the streams, and put the caller's back afterwards. Yields a seed for the env."""
    for_env, for_torch, for_numpy, for_python = (
        np.random.SeedSequence(seed).generate_state(4, np.uint64).tolist()
    )
    with torch.random.fork_rng([device] if device.type == "cuda" else []), callers_streams_kept():
        torch.default_generator.manual_seed(for_torch)
        if device.type == "cuda":
            with torch.cuda.device(device):
                torch.cuda.manual_seed(for_torch)
        set_bit_generator(np.random.MT19937(for_numpy))
        random.seed(for_python)
        yield for_env >> 1


def save_streams(device: torch.device) -> dict[str, Any]:
    return {
        "torch": torch.get_rng_state(),
        "cuda": torch.cuda.get_rng_state(device) if device.type == "cuda" else None,
        "numpy": np.random.get_state(legacy=False),
        "python": random.getstate(),
    }


def restore_streams(saved: dict[str, Any], device: torch.device) -> None:
    torch.set_rng_state(saved["torch"].clone())
    if device.type == "cuda" and saved["cuda"] is not None:
        torch.cuda.set_rng_state(saved["cuda"].clone(), device)
    np.random.set_state(saved["numpy"])
    random.setstate(saved["python"])
