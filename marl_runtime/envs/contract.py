"""What every vector env promises. E is the number of envs; all arrays lead with that axis."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from operator import itemgetter
from typing import Any, Self, TypeAlias

import numpy as np
from gymnasium import Space
from gymnasium.vector.utils import batch_space

from marl_runtime.envs.trees import Tree, map_tree
from marl_runtime.errors import UsageError, unknown_name

AgentID: TypeAlias = Hashable
Flags: TypeAlias = dict[AgentID, np.ndarray]
"""One bool (E,) array per agent."""
Infos: TypeAlias = Mapping[AgentID, Sequence[Mapping[str, Any]]]
"""`infos[agent][i]` is what env i said about that agent. It may also have a method `columns(agent)`, which
gives that agent's numeric infos by name as (E,) arrays, so that metrics need not read each dict."""


@dataclass(frozen=True)
class EnvSpec:
    """What one copy of an env looks like."""

    name: str
    agents: tuple[AgentID, ...]
    observation_spaces: Mapping[AgentID, Space]
    action_spaces: Mapping[AgentID, Space]
    state_space: Space | None = None
    """None where the env has no `state()` that works."""
    state_is_joined: bool = False
    """The state is only the agents' observations side by side, so it need not be stored again."""
    masked_agents: frozenset[AgentID] = frozenset()
    """Agents whose env restricts their actions with a mask."""
    turn_based: bool = False
    max_steps: int | None = None
    """The episode's time limit, where it is known."""
    compiled: bool = False
    state_fault: str | None = None
    """What went wrong, where the env has a `state()` that does not work."""
    common_reward: bool = False
    """The env declares that all agents earn one team reward, which goes on after an agent's own end."""
    stock_mpe: bool = False
    """One of the MPE's own scenarios, however it was named, and not a user's."""
    observed_off_turn: bool = True
    """False where looking changes a turn-based env. An agent then keeps what it saw at its last turn."""


@dataclass(slots=True)
class Frame:
    """All envs at one moment. An absent agent reads as zeros."""

    obs: dict[AgentID, Tree]
    alive: Flags
    """Has an observation here. In `Step.reached` that includes agents that have just ended."""
    acting: Flags
    """Its action is used by the next step. False for an agent that has ended or awaits its turn."""
    action_mask: dict[AgentID, np.ndarray | None]
    """Bool (E, n), the choices of `mask_parts` side by side, each with a legal one; None for a Box."""
    state: Tree | None

    def ragged(self) -> np.ndarray:
        """The observations as an object array indexed [env, agent]."""
        num_envs = len(next(iter(self.alive.values())))
        table = np.empty((num_envs, len(self.obs)), dtype=object)
        for column, obs in enumerate(self.obs.values()):
            for row in range(num_envs):
                table[row, column] = map_tree(itemgetter(row), obs)
        return table


@dataclass(slots=True)
class Step:
    """The result of one step. It unpacks like PettingZoo's, with the observations of `current`."""

    reached: Frame
    """Where the actions led, before any reset."""
    current: Frame
    """What to act on next. It may be `reached` itself when no agent has ended."""
    rewards: dict[AgentID, np.ndarray]
    """Float32 (E,): all that the env paid on this step, also to an agent that is off turn or absent."""
    terminations: Flags
    """True only on the step at which the agent ends; so is `truncations`."""
    truncations: Flags
    infos: Infos
    """The infos that came with `reached`."""
    ended: np.ndarray
    """Bool (E,): the last agent has ended, and the env has been reset."""

    def __iter__(self) -> Iterator[Any]:
        return iter((self.current.obs, self.rewards, self.terminations, self.truncations, self.infos))


class VectorEnv(ABC):
    """Many copies of a multi-agent env. One that ends is reset within the same step."""

    spec: EnvSpec
    num_envs: int
    frame: Frame
    """What to act on next; set by `reset`, `step` and `restore`."""
    workers: int = 0
    """How many worker processes step the envs."""
    carries_state: bool = False
    """An inner env or a wrapper keeps state between episodes, and saves it through `state_dict`."""
    outside_changes: int = 0
    """How often `call` and `set_attr` have been used."""

    @property
    def possible_agents(self) -> list[AgentID]:
        return list(self.spec.agents)

    def single_observation_space(self, agent: AgentID) -> Space:
        return self.spec.observation_spaces[self._known(agent)]

    def single_action_space(self, agent: AgentID) -> Space:
        return self.spec.action_spaces[self._known(agent)]

    def observation_space(self, agent: AgentID) -> Space:
        return batch_space(self.single_observation_space(agent), self.num_envs)

    def action_space(self, agent: AgentID) -> Space:
        return batch_space(self.single_action_space(agent), self.num_envs)

    @abstractmethod
    def reset(
        self, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[dict[AgentID, Tree], Infos]:
        """Start a new episode in every env. Episode k of env i depends only on (seed, i, k)."""

    @abstractmethod
    def step(self, actions: Mapping[AgentID, Tree]) -> Step:
        """Step every env. Rows of agents that are not acting are ignored."""

    @abstractmethod
    def snapshot(self) -> dict[str, Any]:
        """All that `restore` needs: arrays, numbers, strings, None, and dicts, lists and tuples of them."""

    @abstractmethod
    def restore(self, snapshot: dict[str, Any]) -> bool:
        """Go on from a snapshot. False if the env could not be replayed and has begun new episodes."""

    @abstractmethod
    def render(self, index: int = 0) -> Any:
        """What env `index` looks like now: uint8 (height, width, 3) in `rgb_array` mode."""

    def call(self, name: str, /, *args: Any, **kwargs: Any) -> list[Any]:
        """Call a method of every inner env. One result per env."""
        raise self._no_inner_envs()

    def get_attr(self, name: str) -> list[Any]:
        """Read an attribute of every inner env. One value per env."""
        raise self._no_inner_envs()

    def set_attr(self, name: str, value: Any) -> None:
        """Give an attribute of every inner env this value. Snapshots keep the change, and those of `call`."""
        raise self._no_inner_envs()

    def meanwhile(self, work: Callable[[], None]) -> None:  # noqa: B027
        """Offer work for the time in which the next `step` waits for Python envs. It may be left undone."""

    def close(self) -> None:  # noqa: B027
        """Release everything. Safe to call twice."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _no_inner_envs(self) -> UsageError:
        return UsageError(f"{self.spec.name} is compiled and has no inner envs. Pass compiled=False.")

    def _known(self, agent: AgentID) -> AgentID:
        if agent not in self.spec.action_spaces:
            raise unknown_name("agent", agent, self.spec.agents)
        return agent
