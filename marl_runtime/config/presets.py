"""Named sets of defaults. They lie over those of the settings classes, and under all that a user writes."""

from typing import Any

from gymnasium.spaces import Box

from marl_runtime.buffers.columns import observed_numbers
from marl_runtime.envs.contract import AgentID, EnvSpec
from marl_runtime.envs.trees import leaf_spaces
from marl_runtime.learners.registry import Algorithm
from marl_runtime.learners.settings import (
    ActorCriticSettings,
    AgentSettings,
    CriticSettings,
    DDPGSettings,
    LearningSettings,
    PPOSettings,
    QMixSettings,
    QSettings,
    ReplaySettings,
    SACSettings,
    TD3Settings,
)

Preset = dict[type[AgentSettings] | type[CriticSettings], dict[str, Any]]

_BATCH_NUMBERS, _LEAST_BATCH = 8_000_000, 32
_Q_HORIZON_SHARE, _SHORTEST_Q_HORIZON, _LONGEST_Q_HORIZON = 0.4, 20, 100

RECURRENT: Preset = {
    ReplaySettings: {
        "batch_size": 800,
        "updates_per_step": 0.01,
        "sequence_length": 64,
        "burn_in": 64,
        "lr": 3e-3,
        "tau": 0.08,
    }
}
"""Under every preset. A recurrent update costs more and sees correlated steps, so there are fewer."""

FEED_FORWARD: Preset = {
    QSettings: {
        "hidden": (128,) * 3,
        "activation": "tanh",
        "lr": 2e-3,
        "lr_decay": True,
        "epsilon_end": 0.25,
        "advantage_learning": 0.7,
    },
    QMixSettings: {"mixer_warmup": 0.5},
}
"""Part of "general". Under sparse rewards, the values of ReLU networks stayed at those of random play, and
with less exploration a team never came upon what its agents can only do together.
"""

CONTINUOUS: Preset = {
    LearningSettings: {"hidden": (128, 128), "activation": "relu"},
    PPOSettings: {"lr": 1e-3, "epochs": 5, "entropy_coef": 0.02, "entropy_decay": True, "initial_std": 0.6},
    ActorCriticSettings: {
        "lr": 1.5e-3,
        "lr_decay": True,
        "updates_per_step": 0.05,
        "n_step": 2,
        "tau": 0.04,
        "warmup_steps": "auto",
    },
}
"""Part of "general", for feed-forward networks in an env where every agent has Box actions.

With less entropy or random play, robots kept the first gait that paid, such as a dive or a crawl on the back.
"""

OPPOSED: Preset = {PPOSettings: {"gamma": 0.92, "gae_lambda": 0.8}}
"""Over "mpe", where there are adversaries. With a shorter horizon, they caught the prey less often."""

PRESETS: dict[str, Preset] = {
    "general": {},
    # Dense rewards, short horizons, and agents of a kind that are alike.
    "mpe": {
        LearningSettings: {"agent_id": False, "rnn_horizon": 0, "rnn_skip": True},
        PPOSettings: {
            "normalize_rewards": False,
            "lr": 6e-3,
            "gamma": 0.87,
            "gae_lambda": 0.9,
            "entropy_coef": 0.03,
            "entropy_decay": True,
            "chunk_length": 10,
            "std_lr_factor": 2.0,
        },
        ReplaySettings: {
            "lr": 4e-3,
            "lr_decay": True,
            "gamma": 0.9,
            "tau": 0.1,
            "buffer_size": 50_000,
            "batch_size": 800,
            "updates_per_step": 0.01,
            "sequence_length": 25,
            "burn_in": 10,
        },
        ActorCriticSettings: {"n_step": 1},
        TD3Settings: {"twin": "heads"},
        SACSettings: {"twin": "heads"},
        QSettings: {"td_lambda": 0.0},
    },
    # Policies that keep exploring, and so neither cycle nor settle on one line of play.
    "self_play": {
        LearningSettings: {"hidden": (128, 128), "activation": "relu"},
        PPOSettings: {"entropy_coef": 0.3, "entropy_decay": True, "magnet_coef": 0.3, "gae_lambda": 0.8},
        ReplaySettings: {"lr_decay": True, "epsilon_end": 0.2},
        SACSettings: {"epsilon_end": 0.0, "target_entropy": 0.5},
    },
    "paper": {
        LearningSettings: {
            "normalize_obs": False,
            "normalize_rewards": False,
            "bootstrap_time_limits": True,
            "bound_values": False,
            "rnn_skip": False,
            "rnn_horizon": 0,
            "lr_decay": False,
        },
        CriticSettings: {"share_critic": False},
        PPOSettings: {"bound_penalty": 0.0, "std_lr_factor": 1.0, "value_clip": 0.2, "huber_delta": 10.0},
        ActorCriticSettings: {"share": False, "n_step": 1, "other_actions": "buffer", "action_blur": 0.0},
        DDPGSettings: {"output_penalty": 0.0},
        QSettings: {"td_lambda": 0.0},
    },
}


def preset_name(written: str, spec: EnvSpec, self_play: bool = False) -> str:
    if written != "auto":
        return written
    return "mpe" if spec.stock_mpe else "self_play" if self_play else "general"


def _general_parts(spec: EnvSpec, recurrent: bool) -> list[Preset]:
    is_continuous = not recurrent and all(
        any(isinstance(leaf, Box) for leaf in leaf_spaces(space)) for space in spec.action_spaces.values()
    )
    parts = [FEED_FORWARD] * (not recurrent) + [CONTINUOUS] * is_continuous
    if spec.compiled and not recurrent:  # Fresh steps cost less than further passes over old ones.
        parts.append({PPOSettings: {"epochs": 4 if is_continuous else 2}})
    if not spec.turn_based and (limit := spec.max_steps or 0) > _SHORTEST_Q_HORIZON:
        # Errors add up over the horizon, and drown the differences between actions' values.
        horizon = min(max(_Q_HORIZON_SHARE * limit, _SHORTEST_Q_HORIZON), _LONGEST_Q_HORIZON)
        parts.append({QSettings: {"gamma": round(1 - 1 / horizon, 3)}})
    return parts


def preset_values(name: str, algorithm: Algorithm, recurrent: bool, spec: EnvSpec) -> dict[str, Any]:
    settings, parts = algorithm.settings, _general_parts(spec, recurrent) if name == "general" else []
    is_opposed = name == "mpe" and bool(named_sides([*spec.agents]))
    return {
        key: value
        for each in parts + [RECURRENT] * recurrent + [PRESETS[name]] + [OPPOSED] * is_opposed
        for family, values in each.items()
        if issubclass(settings, family)
        for key, value in values.items()
    } | algorithm.defaults


def defaults_in(spec: EnvSpec, name: str, algorithm: Algorithm, recurrent: bool) -> dict[str, Any]:
    """The values of the preset `name`, and those that follow from the env."""
    defaults = preset_values(name, algorithm, recurrent, spec) | {"common_reward": spec.common_reward}
    if issubclass(algorithm.settings, ReplaySettings):
        # One step may hold large images or very many agents.
        fitting = max(_BATCH_NUMBERS // observed_numbers(spec), _LEAST_BATCH)
        usual = defaults.get("batch_size", algorithm.settings.model_fields["batch_size"].default)
        defaults["batch_size"] = min(usual, fitting)
    return defaults


def named_sides(agents: list[AgentID]) -> dict[AgentID, str]:
    """Random play seldom shows the sides of a particle world, whose rewards do not cancel. Names do."""
    return {
        agent: "adversaries" for agent in agents if "adversary" in str(agent) or str(agent).startswith("eve_")
    }
