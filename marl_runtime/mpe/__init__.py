"""The particle envs, compiled with Numba. Numba is imported only when an env is made."""

from marl_runtime.compiled import integer, uniform
from marl_runtime.compiled.options import UncoveredOption
from marl_runtime.mpe.catalog import SCENARIO_NAMES, find_scenario, parallel_env
from marl_runtime.mpe.env import CompiledEnv
from marl_runtime.mpe.randomness import random_point, scatter
from marl_runtime.mpe.scenario import Agent, Landmark, Scenario, Sight
from marl_runtime.mpe.sight import put_landmarks, put_other_agents
from marl_runtime.mpe.world import (
    Observation,
    World,
    distance,
    nearest_distance,
    put,
    put_all,
    put_one_hot,
    put_vector,
    touching,
)

__all__ = [
    "SCENARIO_NAMES",
    "Agent",
    "CompiledEnv",
    "Landmark",
    "Observation",
    "Scenario",
    "Sight",
    "UncoveredOption",
    "World",
    "distance",
    "find_scenario",
    "integer",
    "nearest_distance",
    "parallel_env",
    "put",
    "put_all",
    "put_landmarks",
    "put_one_hot",
    "put_other_agents",
    "put_vector",
    "random_point",
    "scatter",
    "touching",
    "uniform",
]
