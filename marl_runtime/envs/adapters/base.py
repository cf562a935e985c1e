"""What every adapter offers: one env, played through dicts keyed by agent."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from types import MappingProxyType
from typing import Any, NamedTuple

import numpy as np
from gymnasium import Space

from marl_runtime.envs.contract import AgentID
from marl_runtime.envs.values import Mismatch, describe

ByAgent = Mapping[AgentID, Any]


class Outcome(NamedTuple):
    """What one env returned, and which agents that is about. The dicts may hold other keys too."""

    present: Sequence[AgentID]
    """The live agents, and those that have just ended."""
    obs: ByAgent
    infos: ByAgent
    rewards: ByAgent = MappingProxyType({})
    """For any possible agent, present or not."""
    terminated: Sequence[AgentID] = ()
    truncated: Sequence[AgentID] = ()


class Adapter(ABC):
    """One env, and the roll of its agents. The episode is over when `live` is empty."""

    turn_based = False

    def __init__(self, env: Any) -> None:
        self.env = env
        self.live: list[AgentID] = []
        self._gone: set[AgentID] = set()

    @property
    def movers(self) -> Sequence[AgentID]:
        """The agents whose actions the next step takes."""
        return self.live

    @property
    def possible_agents(self) -> list[AgentID]:
        agents = getattr(self.env, "possible_agents", None)
        return [] if agents is None else list(agents)

    @property
    def time_limit(self) -> int | None:
        return None

    @property
    def common_reward(self) -> bool:
        for layer in (self.env, getattr(self.env, "unwrapped", None)):
            declared = (getattr(layer, "metadata", None) or {}).get("common_reward")
            if isinstance(declared, bool | np.bool_):
                return bool(declared)
            if declared is not None:
                raise Mismatch('True or False for metadata["common_reward"]', describe(declared))
        return False

    def spaces_of(self, agent: AgentID) -> tuple[Space, Space]:
        return self.env.observation_space(agent), self.env.action_space(agent)

    @abstractmethod
    def reset(self, seed: int, options: dict[str, Any] | None) -> Outcome: ...

    @abstractmethod
    def step(self, actions: dict[AgentID, Any]) -> Outcome: ...

    def _begin(self, listed: Sequence[AgentID], obs: ByAgent, infos: ByAgent) -> Outcome:
        self.live, self._gone = list(listed), set()
        if not self.live:
            raise Mismatch("at least one agent in env.agents after reset()", "none")
        return Outcome(self.live, obs, infos)

    def _call_roll(
        self, listed: Sequence[AgentID], obs: ByAgent, terminations: ByAgent, truncations: ByAgent
    ) -> tuple[list[AgentID], Sequence[AgentID], Sequence[AgentID]]:
        """Update `live` after a step. Returns who is present, who has terminated and who was truncated.

        Envs differ in whether an ended agent stays in `listed` and in the dicts; it ends only once.
        One that leaves `listed` with no flag has terminated.
        """
        if listed == self.live and not any(terminations.values()) and not any(truncations.values()):
            return self.live, (), ()
        flagged = dict.fromkeys(
            a for flags in (terminations, truncations) for a, flag in flags.items() if flag
        )
        live = dict.fromkeys(agent for agent in listed if agent not in flagged)
        ended = dict.fromkeys(agent for agent in self.live if agent not in live)
        late = [agent for agent in flagged if agent in obs and agent not in self._gone]
        if late := [agent for agent in late if agent not in ended]:
            known = set(self.possible_agents)
            ended.update(dict.fromkeys(agent for agent in late if agent in known))
        self.live = list(live)
        self._gone.update(ended)
        terminated = [agent for agent in ended if terminations.get(agent) or agent not in flagged]
        return [*live, *ended], terminated, [agent for agent in ended if truncations.get(agent)]


def plain_action(action: Any) -> Any:
    """A discrete action as a Python int: some envs change a 0-d array in place, or hash the action."""
    scalar = isinstance(action, np.ndarray | np.generic) and action.ndim == 0 and action.dtype.kind in "iu"
    return int(action) if scalar else action
