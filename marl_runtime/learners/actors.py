"""Policies at play: one step at a time, with each agent's hidden state in each env."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from marl_runtime.buffers.frames import FrameReader, Observed
from marl_runtime.envs.contract import AgentID, Step
from marl_runtime.envs.trees import Tree, leaf_spaces, nest
from marl_runtime.learners.base import Context
from marl_runtime.learners.group import Group
from marl_runtime.networks.recurrent import History


class Actors:
    def __init__(self, groups: Sequence[Group], reader: FrameReader, context: Context) -> None:
        self._groups, self._reader = groups, reader
        self.hidden_states = [
            torch.zeros(
                context.num_envs, len(g.agents), g.policy.core.hidden_state_width, device=context.device
            )
            for g in groups
        ]
        self._recurrent = [
            index for index, hidden_state in enumerate(self.hidden_states) if hidden_state.shape[-1]
        ]
        self._slots = [None if g.slots is None else torch.tensor(g.slots).to(context.device) for g in groups]
        self._dtypes = [[leaf.dtype for leaf in leaf_spaces(g.policy.action_space)] for g in groups]

    def outputs(self, observed: Observed) -> list[Tensor]:
        """Each policy's outputs, (E, A, width). The hidden state of an agent moves on only if it acts."""
        outputs = []
        for index, group in enumerate(self._groups):
            mask, history = observed.masks[index], History()
            if index in self._recurrent:
                history = History(
                    self.hidden_states[index], None, observed.acting[None, :, self._reader.columns[index]]
                )
            obs = [leaf.unsqueeze(0) for leaf in observed.sources[index]]
            output, hidden_states = group.policy(obs, mask, history, self._slots[index])
            if index in self._recurrent:
                self.hidden_states[index] = hidden_states[0]
            outputs.append(output[0])
        return outputs

    def for_env(self, actions: Sequence[Tensor]) -> dict[AgentID, Tree]:
        by_agent = {}
        for group, action, dtypes in zip(self._groups, actions, self._dtypes, strict=True):
            flat = zip(group.policy.head.for_env(action), dtypes, strict=True)
            arrays = [leaf.cpu().numpy().astype(dtype, copy=False) for leaf, dtype in flat]
            for slot, agent in enumerate(group.agents):
                by_agent[agent] = nest(group.policy.action_space, (array[:, slot] for array in arrays))
        return by_agent

    def blank_actions(self) -> tuple[Tensor, ...]:
        device = self._reader.device
        return tuple(torch.zeros(len(g.agents), g.policy.head.columns, device=device) for g in self._groups)

    def forget_ended(self, step: Step) -> None:
        if not self._recurrent or step.current is step.reached:
            return
        for index in self._recurrent:
            ended = [
                step.terminations[a] | step.truncations[a] | step.ended for a in self._groups[index].agents
            ]
            keep = self._reader.tensor(~np.stack(ended, 1))
            self.hidden_states[index] = self.hidden_states[index] * keep.unsqueeze(-1)

    def forget_all(self) -> None:
        self.hidden_states = [torch.zeros_like(hidden_state) for hidden_state in self.hidden_states]

    def state_dict(self) -> list[Tensor]:
        return self.hidden_states

    def load_state_dict(self, state: list[Tensor]) -> None:
        self.hidden_states = [hidden_state.to(self._reader.device) for hidden_state in state]
