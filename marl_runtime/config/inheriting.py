"""An agent that starts from saved weights has their network by default, whatever the defaults are now."""

from collections.abc import Callable
from functools import cache
from typing import Any

from marl_runtime.envs.contract import AgentID
from marl_runtime.learners.settings import AgentSettings
from marl_runtime.runs.folder import RunFolder, reading

# Not `rnn`, which an algorithm's name chooses, nor anything that can name code.
_INHERITED = ("hidden", "activation", "layer_norm", "input_norm", "normalize_obs", "rnn_layers", "rnn_skip")


def inherited_networks() -> Callable[[AgentID, AgentSettings], dict[str, Any]]:
    """Gives the defaults that an agent takes from its `init_from`, and reads each run once."""
    networks_of = cache(_networks)

    def inherited(agent: AgentID, written: AgentSettings) -> dict[str, Any]:
        source = getattr(written, "init_from", "")
        if not source or written.model_fields_set.issuperset(_INHERITED):  # As when the run is resumed.
            return {}
        return networks_of(source).get(getattr(written, "source_agent", "") or str(agent), {})

    return inherited


def _networks(run: str) -> dict[str, dict[str, Any]]:
    """By agent. What is missing is reported when the weights are loaded."""
    folder = RunFolder(run)
    if not folder.description.is_file():
        return {}
    with reading(folder.description):
        return {
            agent: {key: member["policy"]["network"][key] for key in _INHERITED}
            for member in folder.read_description()["members"]
            if member["policy"]
            for agent in member["agents"]
        }
