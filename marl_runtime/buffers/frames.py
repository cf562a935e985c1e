"""The one boundary between the env's arrays, keyed by agent, and a learner's tensors, stacked by group.

E is the number of envs, A the agents of one group, and N all of a learner's agents, group after group.
"""

from collections.abc import Mapping, Sequence
from itertools import accumulate, pairwise
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import torch
from gymnasium import Space
from gymnasium.spaces import MultiBinary
from torch import Tensor

from marl_runtime.buffers.columns import by_column
from marl_runtime.envs.contract import AgentID, EnvSpec, Frame
from marl_runtime.envs.masks import mask_parts
from marl_runtime.envs.trees import Tree, leaf_spaces, leaves, map_tree

Sources: TypeAlias = tuple[tuple[Tensor, ...], ...]
"""For each of some groups of agents, the leaves of a space, (E, A, *shape)."""


class Observed(NamedTuple):
    sources: Sources
    """Observations of the learner's groups; then, if read, of the other agents, the state and who lives."""
    masks: tuple[Tensor | None, ...]
    """Bool (E, A, n) for each of the learner's groups whose env gives action masks."""
    alive: Tensor
    """Bool (E, N), like `acting`."""
    acting: Tensor
    others_alive: Tensor | None
    """Bool (E, M), for the other agents that are read."""


class Outcome(NamedTuple):
    """What a step did to each agent, (E, N)."""

    rewards: Tensor
    terminated: Tensor
    truncated: Tensor


def _stored_dtype(space: Space) -> np.dtype:
    """The space's own, unless it is one that torch cannot index."""
    dtype = np.dtype(space.dtype)
    return np.dtype(np.int64) if dtype.kind == "u" and dtype.itemsize > 1 else dtype


def stacked(steps: Sequence[Any]) -> Any:
    """Alike trees of tensors as one, with a new first axis."""
    return map_tree(lambda *each: None if each[0] is None else torch.stack(each), *steps)


def group_by_space(agents: Sequence[AgentID], spaces: Mapping[AgentID, Space]) -> list[tuple[AgentID, ...]]:
    groups: list[list[AgentID]] = []
    for agent in agents:
        alike = next((group for group in groups if spaces[group[0]] == spaces[agent]), None)
        if alike is None:
            groups.append([agent])
        else:
            alike.append(agent)
    return [tuple(group) for group in groups]


class FrameReader:
    def __init__(
        self,
        spec: EnvSpec,
        groups: Sequence[Sequence[AgentID]],
        others: bool = False,
        state: bool = False,
        others_actions: bool = False,
        liveness: bool = False,
    ) -> None:
        self._groups = groups
        self.agents = [agent for group in groups for agent in group]
        self.columns = [slice(*ends) for ends in pairwise([0, *accumulate(map(len, groups))])]
        own = set(self.agents)
        rest = [agent for agent in spec.agents if agent not in own]
        self._observers = [*groups, *group_by_space(rest if others else [], spec.observation_spaces)]
        self._others = [agent for group in self._observers[len(groups) :] for agent in group]
        self._actors = group_by_space(rest if others_actions else [], spec.action_spaces)
        self.action_sources = [(spec.action_spaces[group[0]], len(group)) for group in self._actors]
        """The same as `sources`, for `others_actions`."""
        self.sources = [(spec.observation_spaces[group[0]], len(group)) for group in self._observers]
        """The space and the number of agents of each of `Observed.sources`."""
        self.observers = len(self.sources)
        self.reads_state = state
        if state:
            assert spec.state_space is not None
            self.sources.append((spec.state_space, 1))
        self.reads_liveness = liveness
        if liveness:
            self.sources.append((MultiBinary(len(self.agents) + len(self._others)), 1))
        self._dtypes = [[_stored_dtype(leaf) for leaf in leaf_spaces(space)] for space, _ in self.sources]
        self._mask_widths = [
            sum(mask_parts(spec.action_spaces[group[0]])) if spec.masked_agents.intersection(group) else 0
            for group in groups
        ]
        self._latest: tuple[Frame, Observed] | None = None

    def read(self, frame: Frame) -> Observed:
        if self._latest is None or self._latest[0] is not frame:
            self._latest = frame, self._convert(frame)
        return self._latest[1]

    def read_episode(self, frames: Sequence[Frame]) -> Observed:
        """Frames one after another, (T, E, ...)."""
        return stacked([self._convert(frame) for frame in frames])

    def others_actions(self, frame: Frame, actions: Mapping[AgentID, Tree]) -> Sources:
        """What the agents of other learners did in `frame`; zeros for one that did not act."""
        sources = []
        for (space, _), group in zip(self.action_sources, self._actors, strict=True):
            by_leaf = zip(*(leaves(space, actions[agent]) for agent in group), strict=True)
            stacked = tuple(map(self._stack, by_leaf, map(_stored_dtype, leaf_spaces(space))))
            idle = ~self._stack([frame.acting[agent] for agent in group], np.dtype(bool))
            for leaf in stacked:
                leaf.masked_fill_(idle.view(*idle.shape, *[1] * (leaf.dim() - 2)), 0)
            sources.append(stacked)
        return tuple(sources)

    def present(self, observed: Observed) -> list[Tensor]:
        """For each source and then each action source, bool (..., A or 1): where it holds real numbers."""
        present = [observed.alive[..., columns] for columns in self.columns]
        if observed.others_alive is not None:
            present += observed.others_alive.split([len(g) for g in self._observers[len(present) :]], -1)
        anyone = observed.alive.any(-1, keepdim=True)
        return present + [anyone] * (self.reads_state + self.reads_liveness + len(self._actors))

    def by_agent(self, values: Mapping[AgentID, np.ndarray]) -> Tensor:
        """(E, N)."""
        return torch.from_numpy(by_column(values, self.agents))

    def blank(self) -> tuple[Observed, Outcome]:
        """Zeros of the right shapes and dtypes for one env, without the env axis."""
        masks = tuple(
            torch.from_numpy(np.zeros((len(group), width), bool)) if width else None
            for group, width in zip(self._groups, self._mask_widths, strict=True)
        )
        flags = torch.from_numpy(np.zeros(len(self.agents), bool))
        others = torch.from_numpy(np.zeros(len(self._others), bool)) if self._others else None
        observed = Observed(self.blank_sources(self.sources), masks, flags, flags, others)
        return observed, Outcome(flags.float(), flags, flags)

    def blank_sources(self, sources: Sequence[tuple[Space, int]]) -> Sources:
        return tuple(
            tuple(
                torch.from_numpy(np.zeros((agents, *(leaf.shape or ())), _stored_dtype(leaf)))
                for leaf in leaf_spaces(space)
            )
            for space, agents in sources
        )

    def _convert(self, frame: Frame) -> Observed:
        seen = [[frame.obs[agent] for agent in group] for group in self._observers]
        if self.reads_state:
            seen.append([frame.state])
        if self.reads_liveness:
            seen.append([by_column(frame.alive, self.agents + self._others)])
        sources = []
        for (space, _), dtypes, group in zip(self.sources, self._dtypes, seen, strict=True):
            by_leaf = (
                [group]
                if type(group[0]) is np.ndarray
                else zip(*(leaves(space, x) for x in group), strict=True)
            )
            sources.append(tuple(map(self._stack, by_leaf, dtypes)))
        masks = tuple(
            self._stack([frame.action_mask[agent] for agent in group], np.dtype(bool)) if width else None
            for group, width in zip(self._groups, self._mask_widths, strict=True)
        )
        others = torch.from_numpy(by_column(frame.alive, self._others)) if self._others else None
        return Observed(
            tuple(sources), masks, self.by_agent(frame.alive), self.by_agent(frame.acting), others
        )

    def _stack(self, arrays: Sequence, dtype: np.dtype) -> Tensor:
        stacked = np.empty((len(arrays[0]), len(arrays), *arrays[0].shape[1:]), dtype)
        for slot, array in enumerate(arrays):
            stacked[:, slot] = array
        return torch.from_numpy(stacked)
