"""Short runs, and what they left in their folders."""

import numpy as np
import torch

from marl_runtime import train
from marl_runtime.runs.checkpoints import load_checkpoint
from marl_runtime.runs.folder import RunFolder
from marl_runtime.runs.metrics import read_metrics

SPEAKER_LISTENER = "mpe/simple_speaker_listener"
SHORT = {"steps": 400, "num_envs": 4, "eval_episodes": 4, "workers": 0, "log_interval": 40}
ON_POLICY = {"rollout_length": 10, "epochs": 1, "minibatches": 2, "hidden": [8]}
OFF_POLICY = {
    "warmup_steps": 100,
    "updates_per_step": 0.05,
    "batch_size": 30,
    "buffer_size": 150,
    "hidden": [8],
}


def short_run(out, scenario=SPEAKER_LISTENER, **settings):
    return train(scenario, out=out, quiet=True, **SHORT | settings)


def lines_of(run):
    """The metrics, without the clock."""
    return [line | {"seconds": None} for line in read_metrics(RunFolder(run).metrics)]


def comparable(value):
    if isinstance(value, torch.Tensor | np.ndarray):
        return tuple(value.shape), (value.numpy() if isinstance(value, torch.Tensor) else value).tobytes()
    if isinstance(value, dict):
        return {key: comparable(inner) for key, inner in value.items()}
    return [comparable(inner) for inner in value] if isinstance(value, list | tuple) else value


def learned_by(run):
    """Weights, optimisers, targets, buffers and random streams."""
    state = load_checkpoint(RunFolder(run))
    return comparable({key: state[key] for key in ("step", "learners", "streams")})


def contents(run):
    return {path: path.read_bytes() for path in RunFolder(run).path.rglob("*") if path.is_file()}
