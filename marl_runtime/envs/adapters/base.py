"""What every adapter offers: one env, played through dicts keyed by agent."""

import inspect
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from types import MappingProxyType
from typing import Any, NamedTuple

import numpy as np
from gymnasium import Space, spaces
from pettingzoo import AECEnv, ParallelEnv

from marl_runtime.envs.adapters.older_code import current_space, resetter
from marl_runtime.envs.contract import AgentID
from marl_runtime.envs.entities import DEFAULT_LIMIT, LARGEST_LIMIT, LIMIT_KEY, stored_space
from marl_runtime.envs.trees import leaf_spaces
from marl_runtime.envs.validation import check_whole_number
from marl_runtime.envs.values import Mismatch, describe

ByAgent = Mapping[AgentID, Any]
# They only warn, and look in `observation_spaces` and `action_spaces`.
_DEPRECATED_SPACE_METHODS = [
    method for kind in (ParallelEnv, AECEnv) for method in (kind.observation_space, kind.action_space)
]


class StepResult(NamedTuple):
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
    observed_off_turn = True
    reward_disagreement: str | None = None
    """Where the env has given two accounts of one reward, in words."""

    def __init__(self, env: Any) -> None:
        self.env, self._reset = env, resetter(env)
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
        return bool(self._declared_common_reward())

    @property
    def has_state(self) -> bool:
        method = getattr(type(getattr(self.env, "unwrapped", self.env)), "state", None)
        return callable(method) and method not in (ParallelEnv.state, AECEnv.state)

    def state(self) -> Any:
        return self.env.state()

    def render(self) -> Any:
        takes_mode = "mode" in inspect.signature(self.env.render).parameters
        return self.env.render(mode="rgb_array") if takes_mode else self.env.render()

    def spaces_of(self, agent: AgentID) -> tuple[Space, Space]:
        try:
            return self._space("observation_space", agent), self._space("action_space", agent)
        except AttributeError:
            # The spaces of PettingZoo's own template need an attribute that reset() sets.
            self._reset(0, None)
            return self._space("observation_space", agent), self._space("action_space", agent)

    def stored(self, space: Any) -> Any:
        """One of the env's observation spaces, or its state's, with tables for its Sequences."""
        if not any(isinstance(leaf, spaces.Sequence) for leaf in leaf_spaces(space)):
            return space
        limit = DEFAULT_LIMIT if (declared := self._metadata(LIMIT_KEY)) is None else declared
        return stored_space(space, check_whole_number(f'metadata["{LIMIT_KEY}"]', limit, 1, LARGEST_LIMIT))

    @abstractmethod
    def reset(self, seed: int, options: dict[str, Any] | None) -> StepResult: ...

    @abstractmethod
    def step(self, actions: dict[AgentID, Any]) -> StepResult: ...

    def _declared_common_reward(self) -> bool | None:
        declared = self._metadata("common_reward")
        if declared is not None and not isinstance(declared, bool | np.bool_):
            raise Mismatch('True or False for metadata["common_reward"]', describe(declared))
        return None if declared is None else bool(declared)

    def _metadata(self, key: str) -> Any:
        for layer in (self.env, getattr(self.env, "unwrapped", None)):
            if (declared := (getattr(layer, "metadata", None) or {}).get(key)) is not None:
                return declared
        return None

    def _space(self, name: str, agent: AgentID) -> Space:
        """Older envs have no method for it, but a dict of spaces or one space for all."""
        given = getattr(self.env, name, None)
        if given is None or getattr(given, "__func__", None) in _DEPRECATED_SPACE_METHODS:
            given = getattr(self.env, f"{name}s", None)
        if callable(given):
            return current_space(given(agent))
        by_agent = getattr(given, "spaces", given)
        if isinstance(by_agent, Mapping) and agent in by_agent:
            return current_space(by_agent[agent])
        if given is None or isinstance(given, dict):
            raise Mismatch(f"a method {name}(agent) that knows agent {agent!r}", describe(given))
        return current_space(given)

    def _begin(self, listed: Sequence[AgentID], obs: ByAgent, infos: ByAgent) -> StepResult:
        self.live, self._gone = list(listed), set()
        if not self.live:
            raise Mismatch("at least one agent in env.agents after reset()", "none")
        return StepResult(self.live, obs, infos)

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
