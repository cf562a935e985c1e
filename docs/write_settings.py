"""Writes settings.md from the settings classes and the presets."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from marl_runtime.config.layers import RunSettings
from marl_runtime.config.presets import CONTINUOUS, FEED_FORWARD, PRESETS, RECURRENT
from marl_runtime.learners import settings as agent
from marl_runtime.learners.on_policy.hatrpo import HATRPOSettings
from marl_runtime.learners.registry import ALGORITHMS
from marl_runtime.networks.settings import NetworkSettings, Settings
from marl_runtime.networks.team_models.attention import AttentionSettings

PAGE = Path(__file__).with_name("settings.md")
SECTIONS: dict[type[Settings], str] = {
    RunSettings: "The whole run",
    agent.AgentSettings: "Every agent",
    agent.ScriptedSettings: "Scripted agents",
    agent.FrozenSettings: "Frozen agents",
    NetworkSettings: "Networks",
    AttentionSettings: "Attention models, critics and encoders",
    agent.LearningSettings: "Every agent that learns",
    agent.CriticSettings: "Critics of the PPO, DDPG and SAC families",
    agent.PPOSettings: "Every on-policy algorithm",
    HATRPOSettings: "hatrpo",
    agent.ReplaySettings: "Every off-policy algorithm",
    agent.ActorCriticSettings: "The DDPG and SAC families",
    agent.DDPGSettings: "maddpg, iddpg, matd3, hatd3",
    agent.TD3Settings: "matd3, hatd3",
    agent.SACSettings: "masac, isac, hasac",
    agent.QSettings: "iql, vdn, qmix",
    agent.QMixSettings: "qmix",
}
INTRODUCTION = """\
# Settings

`python docs/write_settings.py` writes this page from the code. [Configuration](configuration.md) says where
settings go. A dagger (†) marks a setting that all agents of a learner have in common: agents that differ in
one are trained by separate learners. A wave (~) marks one that takes a
[schedule](configuration.md#schedules).
"""
PRESET_TEXT = """
## Presets

`"general"` is the defaults above, with a few that follow the env. Besides those in the table, feed-forward
PPO has 2 `epochs` in a compiled env, or 4 with Box actions. And where simultaneous play has a time limit T
above 20, a Q-learner's `gamma` is 1 - 2.5 / T, held between 0.95 and 0.99. A run's `config.toml` shows what
it got.

`"mpe"` is tuned on the MPE. In scenarios with adversaries, PPO has `gamma = 0.92` and `gae_lambda = 0.8`.
`"self_play"` keeps [competing sides](competitive-games.md#the-defaults) exploring.
`"paper"` turns off [our departures](algorithms.md#departures-from-the-papers) from the published
algorithms; it does not set any paper's step sizes or budgets.

| preset | for | sets |
|---|---|---|"""


def _shown(value: Any) -> str:
    return f"`{json.dumps(value)}`"


def _listed(values: dict[str, Any]) -> str:
    return ", ".join(f"`{key} = {json.dumps(value)}`" for key, value in values.items())


def _section(kind: type[Settings]) -> Iterator[str]:
    yield f"\n## {SECTIONS[kind]}\n\n| setting | default | meaning |\n|---|---|---|"
    for name in kind.__annotations__:
        field = kind.model_fields[name]
        default = "" if field.is_required() else _shown(field.get_default(call_default_factory=True))
        meaning = " ".join((field.description or "As above, with another default.").split())
        marks = " †" * (agent.LEARNER_WIDE in field.metadata) + " ~" * ("_in_order" in repr(field.annotation))
        yield f"| `{name}`{marks} | {default} | {meaning} |"


def _presets() -> Iterator[str]:
    yield '\n## Defaults by algorithm\n\n[Names with an `r` in front](algorithms.md) add `rnn = "gru"`.\n'
    yield "| algorithm | sets |\n|---|---|"
    for name, algorithm in ALGORITHMS.items():
        if algorithm.defaults and "rnn" not in algorithm.defaults:
            yield f"| {name} | {_listed(algorithm.defaults)} |"
    yield PRESET_TEXT
    parts = {"general, if feed-forward": FEED_FORWARD, "the same, if all agents have Box actions": CONTINUOUS}
    for name, preset in {"any, if recurrent": RECURRENT, **parts, **PRESETS}.items():
        for family, values in preset.items():
            yield f"| {name} | {SECTIONS[family]} | {_listed(values)} |"


def reference() -> str:
    return (
        INTRODUCTION
        + "\n".join([*(line for kind in SECTIONS for line in _section(kind)), *_presets()])
        + "\n"
    )


if __name__ == "__main__":
    PAGE.write_text(reference(), "utf-8")
