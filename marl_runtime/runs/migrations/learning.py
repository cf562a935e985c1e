"""From format 1 to format 2: what changed in agents' settings, in networks and in learners."""

from typing import Any

import numpy as np

from marl_runtime.buffers import transitions
from marl_runtime.learners.registry import ALGORITHMS

# What the newer settings amounted to in format 1.
_ADDED = {
    "team": "",
    "common_reward": False,
    "rnn_horizon": 0,
    "bound_values": False,
    "normalize_rewards": False,
    "bound_penalty": 0.0,
    "std_lr_factor": 1.0,
    "n_step": 1,
    "critic_actions": "learner",
    "td_lambda": 0.0,
    "advantage_learning": 0.0,
    "model": "mlp",
    "neighbours": "",
    "critic": "mlp",
    "mixer": "monotonic",
    "mixer_warmup": 0.0,
    "initial_std": 1.0,
    "eval_epsilon": 0.0,
}


def agent_settings(settings: dict[str, Any], particles: bool) -> dict[str, Any]:
    """One agent's resolved settings. `particles` says that its env was taken for a particle world."""
    known = ALGORITHMS[settings["algo"]].settings.model_fields if "algo" in settings else {}
    added = _ADDED | {"preset": "mpe" if particles else "general"}
    settings = {key: value for key, value in added.items() if key in known} | settings
    return settings | ({"normalize_obs": "vectors"} if settings.get("normalize_obs") is True else {})


def policy_weights(state: dict[str, Any]) -> dict[str, Any]:
    """A network's `state_dict`. Running statistics had their sums from 0, and divided by `std`."""
    added = {}
    for prefix in (key.removesuffix("sums") for key in state if key.rpartition(".")[2] == "sums"):
        added[f"{prefix}origin"] = state[f"{prefix}count"] * 0
        added[f"{prefix}gain"] = 1 / state[f"{prefix}std"]
    return state | added


def learner_state(state: dict[str, Any], learner: Any) -> dict[str, Any]:
    """One learner's part of a checkpoint. `learner` is freshly built, and is about to load the result."""
    saved = state["parts"]
    parts = {name: _networks(part) for name, part in saved.items()}
    parts |= {name: part.state_dict() for name, part in learner.parts.items() if name not in saved}
    if "mixer" in saved:
        weights = parts["mixer"]["network"].items()
        parts["mixer"]["network"] = {"module." * (not k.startswith("inputs.")) + k: x for k, x in weights}
    if "rollout" in saved:
        parts["rollout"] = _rollout(saved["rollout"], learner)
    if "replay" in saved:
        state = state | {"capacity": _capacity(saved["replay"], learner)}
        parts["replay"] = _replay(saved["replay"], learner, state["capacity"])
        scales = {name: part for name, part in parts.items() if name.startswith("scales")}
        parts |= {
            name: {key: x for key, x in part.items() if key.startswith("values.")}
            for name, part in scales.items()
        }
    return state | {"parts": parts}


def _networks(part: Any) -> Any:
    if not isinstance(part, dict):
        return part
    return policy_weights({key: _networks(inner) for key, inner in part.items()})


def _with_others_alive(observed: list[np.ndarray], learner: Any) -> list[np.ndarray]:
    """Whether other learners' agents were alive was not stored."""
    blank = learner.reader.blank()[0].others_alive
    return observed if blank is None else [*observed, np.ones((*observed[-1].shape[:-1], len(blank)), bool)]


def _rollout(saved: dict[str, Any], learner: Any) -> dict[str, Any]:
    records = saved["records"]
    observed = len(records) - 2 * len(learner.groups) - 5  # Then come actions, log-probabilities and flags.
    records = [*_with_others_alive(records[:observed], learner), *records[observed:]]
    return saved | {"records": [*records, np.zeros_like(records[-1])]}


def _capacity(saved: dict[str, Any], learner: Any) -> int:
    """It was not recorded, but only matters once the ring has come round."""
    heads, _, spans, _ = saved["windows"]["arrays"]
    has_wrapped = (heads.max() + 1) * len(heads) > len(spans)
    return len(spans) if has_wrapped else max(len(spans), learner.replay.capacity)


def _replay(saved: dict[str, Any], learner: Any, slots: int) -> dict[str, Any]:
    """Each slot held the outcome of its step. All games were simultaneous, so each arrived a frame later."""
    *actions, rewards, terminated, truncated = saved["moves"]
    *seen, alive, acted = saved["frames"]
    heads, _, spans, _ = saved["windows"]["arrays"]
    envs = len(heads)

    acted = acted.copy()
    acted[heads * envs % slots + np.arange(envs)] = False  # The newest frames have not been left yet.
    left = np.flatnonzero(acted.any(-1))
    reached, alive = (left + envs) % slots, alive.copy()
    alive[reached] &= ~terminated[left]
    if learner.MIXES:
        goes_on, acts_next = (
            np.roll(x, -envs, 0).any(-1, keepdims=True) for x in (alive, saved["frames"][-1])
        )
        rewards, acted = rewards.mean(-1, keepdims=True), acted.any(-1, keepdims=True)
        terminated, truncated = ~goes_on, ~acts_next
    endings = np.select(
        [~acted, terminated, truncated],
        [transitions.OPEN, transitions.TERMINATED, transitions.TRUNCATED],
        transitions.CONTINUES,
    )
    ones, lengths = np.ones_like(endings), spans[:, 1]
    return {
        "frames": _with_others_alive([*seen, alive, saved["frames"][-1]], learner),
        "actions": actions,
        "others": [],
        "transitions": {"arrays": [rewards, ones, ones, endings], "latest": -1},
        "windows": saved["windows"] | {"tally": [np.count_nonzero(lengths), lengths.sum(), lengths.max()]},
    }
