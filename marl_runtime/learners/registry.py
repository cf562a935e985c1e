"""Algorithm names. Each is a learner and the defaults that set it apart; an `r` in front adds a GRU."""

from dataclasses import dataclass, field
from typing import Any

from marl_runtime.errors import unknown_name
from marl_runtime.learners.settings import (
    AgentSettings,
    DDPGSettings,
    FrozenSettings,
    LearningSettings,
    PPOSettings,
    QMixSettings,
    QSettings,
    SACSettings,
    ScriptedSettings,
    TD3Settings,
)


@dataclass(frozen=True)
class Algorithm:
    learner: str
    settings: type[AgentSettings]
    defaults: dict[str, Any] = field(default_factory=dict)

    @property
    def mixes(self) -> bool:
        return self.learner in ("VDN", "QMIX")


_LOCAL = {"critic_input": "own"}
_FEED_FORWARD = {
    "mappo": Algorithm("PPO", PPOSettings),
    "ippo": Algorithm("PPO", PPOSettings, _LOCAL),
    "happo": Algorithm("HAPPO", PPOSettings, {"share": False}),
    "maddpg": Algorithm("DDPG", DDPGSettings),
    "iddpg": Algorithm("DDPG", DDPGSettings, _LOCAL),
    "matd3": Algorithm("DDPG", TD3Settings),
    "masac": Algorithm("SAC", SACSettings),
    "isac": Algorithm("SAC", SACSettings, _LOCAL),
    "iql": Algorithm("IQL", QSettings),
    "vdn": Algorithm("VDN", QSettings),
    "qmix": Algorithm("QMIX", QMixSettings),
}
ALGORITHMS = {
    **_FEED_FORWARD,
    **{
        f"r{name}": Algorithm(a.learner, a.settings, a.defaults | {"rnn": "gru"})
        for name, a in _FEED_FORWARD.items()
    },
    "random": Algorithm("random", AgentSettings),
    "scripted": Algorithm("scripted", ScriptedSettings),
    "frozen": Algorithm("frozen", FrozenSettings),
}
DEFAULT_ALGORITHM = "mappo"
AGENT_KEYS = tuple(dict.fromkeys(key for each in ALGORITHMS.values() for key in each.settings.model_fields))


def algorithm_name(written: object) -> str:
    """The name as `ALGORITHMS` has it: "R-MADDPG" is "rmaddpg"."""
    name = str(written).strip().lower().replace("-", "").replace("_", "")
    if name not in ALGORITHMS:
        raise unknown_name("algorithm", name, ALGORITHMS)
    return name


def learns(name: str) -> bool:
    return issubclass(ALGORITHMS[name].settings, LearningSettings)
