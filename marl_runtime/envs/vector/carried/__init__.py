"""State that outlasts an episode, such as a curriculum: saved where it is declared, and missed where not."""

from marl_runtime.envs.vector.carried.carrier import Carrier, EnvCarrier, warn_of_lost_state

__all__ = ["Carrier", "EnvCarrier", "warn_of_lost_state"]
