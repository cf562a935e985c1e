"""All agents' values at one step, taken together. Nothing here imports torch."""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from marl_runtime.envs.contract import AgentID, EnvSpec
from marl_runtime.envs.trees import leaf_spaces


def by_column(values: Mapping[AgentID, np.ndarray], agents: Sequence[AgentID]) -> np.ndarray:
    """(E, agents)."""
    return np.array([values[agent] for agent in agents]).T


def observed_numbers(spec: EnvSpec) -> int:
    leaves = (leaf for space in spec.observation_spaces.values() for leaf in leaf_spaces(space))
    return max(sum(math.prod(leaf.shape or ()) for leaf in leaves), 1)
