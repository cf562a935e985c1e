"""From format 1 to format 2: what changed in agents' settings, in networks and in learners."""

from typing import Any


def agent_settings(settings: dict[str, Any]) -> dict[str, Any]:
    """One agent's resolved settings, with the values that newer settings had in effect."""
    return settings


def policy_weights(state: dict[str, Any]) -> dict[str, Any]:
    """One policy's `state_dict`."""
    return state


def learner_state(state: dict[str, Any], learner: Any) -> dict[str, Any]:
    """One learner's part of a checkpoint. `learner` is freshly built, and is about to load the result."""
    return state
