"""Tuned defaults. They lie over those of the settings classes, and under everything that a user writes."""

import math
from typing import Any

from marl_runtime import mpe
from marl_runtime.envs.contract import AgentID, EnvSpec
from marl_runtime.envs.trees import leaf_spaces
from marl_runtime.learners.settings import (
    AgentSettings,
    LearningSettings,
    PPOSettings,
    ReplaySettings,
    SACSettings,
    TD3Settings,
)
from marl_runtime.training.algorithms import Algorithm

Preset = dict[type[AgentSettings], dict[str, Any]]

_BATCH_NUMBERS, _LEAST_BATCH = 8_000_000, 32

# A recurrent update costs more and sees correlated steps, so updates are larger and fewer.
_RECURRENT: Preset = {ReplaySettings: {"batch_size": 800, "updates_per_step": 0.01}}

# Particle worlds have observations near unit scale, dense rewards and short horizons.
_PARTICLES: Preset = {
    LearningSettings: {"normalize_obs": False},
    PPOSettings: {"lr": 6e-3, "gamma": 0.92, "gae_lambda": 0.8, "entropy_coef": 0.03, "entropy_decay": True},
    ReplaySettings: {
        "lr": 4e-3,
        "lr_decay": True,
        "gamma": 0.9,
        "tau": 0.1,
        "buffer_size": 50_000,
        "batch_size": 800,
        "updates_per_step": 0.01,
    },
    TD3Settings: {"twin": "heads"},
    SACSettings: {"twin": "heads"},
}


def is_particle_world(spec: EnvSpec) -> bool:
    names = spec.name, f"mpe/{spec.name}"
    return spec.compiled or spec.name.startswith("mpe/") or any(map(mpe.find_scenario, names))


def default_side(agent: AgentID, algorithm: Algorithm) -> dict[str, str]:
    """A mixer fits its agents' mean reward, so the MPE's adversaries must have one of their own."""
    opposed = "adversary" in str(agent) or str(agent).startswith("eve_")
    return {"team": "adversaries"} if opposed and algorithm.learner in ("VDN", "QMIX") else {}


def preset(algorithm: Algorithm, recurrent: bool, particles: bool) -> dict[str, Any]:
    chosen = [_RECURRENT] * recurrent + [_PARTICLES] * particles
    return {
        key: value
        for each in chosen
        for family, values in each.items()
        if issubclass(algorithm.settings, family)
        for key, value in values.items()
    } | algorithm.defaults


def fitted_to(spec: EnvSpec, defaults: dict[str, Any], algorithm: Algorithm) -> dict[str, Any]:
    """The defaults, with a smaller batch where one step holds large images or very many agents."""
    if not issubclass(algorithm.settings, ReplaySettings):
        return defaults
    leaves = (leaf for space in spec.observation_spaces.values() for leaf in leaf_spaces(space))
    fitting = max(_BATCH_NUMBERS // sum(math.prod(leaf.shape or ()) for leaf in leaves), _LEAST_BATCH)
    usual = defaults.get("batch_size", algorithm.settings.model_fields["batch_size"].default)
    return defaults | {"batch_size": min(usual, fitting)}
