"""Tuned defaults. They lie over those of the settings classes, and under everything that a user writes."""

from typing import Any

from marl_runtime.learners.settings import (
    ActorCriticSettings,
    AgentSettings,
    LearningSettings,
    PPOSettings,
    ReplaySettings,
)

Preset = dict[type[AgentSettings], dict[str, Any]]

# A recurrent update costs more and sees correlated steps, so updates are larger and fewer.
_RECURRENT: Preset = {ReplaySettings: {"batch_size": 800, "updates_per_step": 0.01}}

# Particle worlds have observations near unit scale, dense rewards and short horizons.
_PARTICLES: Preset = {
    LearningSettings: {"normalize_obs": False},
    PPOSettings: {"lr": 3e-3, "gamma": 0.95, "gae_lambda": 0.9},
    ReplaySettings: {"lr": 2e-3, "gamma": 0.9, "tau": 0.05, "batch_size": 800, "updates_per_step": 0.01},
    ActorCriticSettings: {},
}


def preset(settings: type[AgentSettings], recurrent: bool, particles: bool) -> dict[str, Any]:
    chosen = [_RECURRENT] * recurrent + [_PARTICLES] * particles
    return {
        key: value
        for each in chosen
        for family, values in each.items()
        if issubclass(settings, family)
        for key, value in values.items()
    }
