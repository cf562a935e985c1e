"""From format 1 to format 2, with a function for each kind of file."""

from typing import Any

from marl_runtime.networks.settings import NetworkSettings
from marl_runtime.runs.migrations import learning

_RUN_KEYS = {
    *("scenario", "steps", "seed", "num_envs", "workers", "compiled", "timeout", "device", "threads"),
    *("torch_threads", "log_interval", "eval_interval", "eval_episodes", "checkpoint_seconds", "wrapper"),
    *("env", "agents"),
}
# A frozen policy records its head, but not the algorithm that trained it.
_TRAINED_BY = {"gaussian": "mappo", "squashed_gaussian": "masac", "squashed": "maddpg", "values": "iql"}


def wrote_config(document: dict[str, Any]) -> bool:
    """Format 1 left no mark on a config.toml, but unlike a person it spelt out every setting of the run."""
    return document.keys() >= _RUN_KEYS


def config(document: dict[str, Any]) -> dict[str, Any]:
    run = {key: value for key, value in document.items() if key in _RUN_KEYS}
    common = {key: value for key, value in document.items() if key not in _RUN_KEYS}
    particles = _is_particle_world(document.get("scenario", ""), document.get("compiled"))
    run["eval_actions"] = common.pop("eval_actions", "greedy")
    if not (tables := document.get("agents")):
        return run | learning.agent_settings(common, particles)
    whole = {agent: learning.agent_settings(common | table, particles) for agent, table in tables.items()}
    own = {key for table in tables.values() for key in table}
    first, *rest = whole.values()
    agreed = {k: v for k, v in first.items() if k not in own and all(other.get(k) == v for other in rest)}
    agents = {agent: {k: v for k, v in each.items() if k not in agreed} for agent, each in whole.items()}
    return run | {key: common[key] for key in common if key in own} | agreed | {"agents": agents}


def description(saved: dict[str, Any]) -> dict[str, Any]:
    env = saved.get("env", {})
    particles = _is_particle_world(env.get("name", ""), env.get("compiled"))
    return saved | {"members": [_member(member, particles) for member in saved.get("members", [])]}


def _is_particle_world(scenario: str, compiled: Any) -> bool:
    return compiled is True or scenario.startswith(("mpe/", "mpe_original/", "simple"))


def _member(saved: dict[str, Any], particles: bool) -> dict[str, Any]:
    settings, policy = learning.agent_settings(saved["settings"], particles), saved["policy"]
    if policy:
        trained = settings
        if settings["algo"] == "frozen":
            trained = learning.agent_settings(
                {"algo": _TRAINED_BY[policy["head"]]} | policy["network"], particles
            )
        policy = policy | {"network": {k: v for k, v in trained.items() if k in NetworkSettings.model_fields}}
    return saved | {"settings": settings, "policy": policy}


def policies(weights: dict[str, Any]) -> dict[str, Any]:
    return {name: learning.policy_weights(state) for name, state in weights.items()}


def checkpoint(state: dict[str, Any]) -> dict[str, Any]:
    """Learners' states are left as they are, until the run has built the learners that they are for."""
    manner = {"greedy": True}
    best = state["best"] and state["best"] | {"weights": policies(state["best"]["weights"]), "manner": manner}
    returns = {"totals": state["totals"], "by_round": None, "rounds": 0, "paid": 0, "has_seen_an_end": False}
    # Its scores are of whole episodes, so those to come must be too.
    return state | {"best": best, "manner": manner, "compared": {}, "episodes_end": True, "returns": returns}
