"""One way to play every kind of env. Each kind has its own file."""

from typing import Any

import gymnasium
from pettingzoo.utils.conversions import turn_based_aec_to_parallel_wrapper

from marl_runtime.envs import quirks
from marl_runtime.envs.adapters.aec import AECAdapter
from marl_runtime.envs.adapters.base import Adapter, Outcome, plain_action
from marl_runtime.envs.adapters.parallel import ParallelAdapter
from marl_runtime.envs.adapters.tuples import TupleAdapter
from marl_runtime.envs.contract import VectorEnv
from marl_runtime.envs.values import describe
from marl_runtime.errors import UsageError

__all__ = ["Adapter", "Outcome", "adapt", "plain_action"]


def adapt(env: Any) -> Adapter:
    """The adapter for whatever a scenario's factory returned."""
    if isinstance(env, turn_based_aec_to_parallel_wrapper):
        env = env.aec_env
    if isinstance(env, gymnasium.Env) and not callable(env.action_space):
        return TupleAdapter(env)
    playable = all(callable(getattr(env, name, None)) for name in ("reset", "step", "action_space"))
    if not playable or isinstance(env, VectorEnv):
        raise UsageError(
            "A scenario's factory must return a PettingZoo env, or one Gymnasium env with Tuple spaces, "
            f"found {describe(env)}."
        )
    quirks.repair(env)
    return AECAdapter(env) if hasattr(type(env), "agent_iter") else ParallelAdapter(env)
