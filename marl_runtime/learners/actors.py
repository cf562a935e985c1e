"""Policies at play: one step at a time, with each agent's hidden state in each env."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from marl_runtime.buffers.frames import FrameReader, Observed
from marl_runtime.buffers.storage import map_tensors
from marl_runtime.envs.contract import AgentID, Step
from marl_runtime.envs.trees import Tree, leaf_spaces, nest
from marl_runtime.learners.base import Context
from marl_runtime.learners.group import Group
from marl_runtime.learners.joint_policy import Chooser, PolicyInput, joint_policies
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
        self._dtypes = [[leaf.dtype for leaf in leaf_spaces(g.policy.action_space)] for g in groups]
        self.joint_policies = joint_policies(groups, context.spec.agents)

    def act(self, observed: Observed, choose: Chooser) -> tuple[list[Tensor], list[Tensor]]:
        """Each group's outputs and actions, (E, A, ...). An agent's hidden state moves on only if it acts."""
        outputs, actions = [], []
        for joint in self.joint_policies:
            acted = joint.act([self._input(index, observed) for index in joint.indices], choose)
            for index, (output, action, hidden_state) in zip(joint.indices, acted, strict=True):
                if index in self._recurrent:
                    self.hidden_states[index] = hidden_state
                outputs.append(output)
                actions.append(action)
        return outputs, actions

    def peek(self, observed: Observed) -> tuple[list[Tensor], list[Tensor]]:
        """What a greedy `act` would give, without moving any hidden state on."""
        before = list(self.hidden_states)
        found = self.act(observed, lambda index, outputs: self._groups[index].policy.head.greedy(outputs))
        self.hidden_states = before
        return found

    def _input(self, index: int, observed: Observed) -> PolicyInput:
        acting, history = observed.acting[None, :, self._reader.columns[index]], History()
        if index in self._recurrent:
            history = History(self.hidden_states[index], None, acting)
        obs, mask = map_tensors(lambda x: x[None], (observed.sources[index], observed.masks[index]))
        return PolicyInput(obs, mask, history, acting)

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

    def forget_agent(self, agent: AgentID) -> None:
        for index in self._recurrent:
            keep = self._reader.tensor(np.array([[other != agent] for other in self._groups[index].agents]))
            self.hidden_states[index] = self.hidden_states[index] * keep

    def forget_all(self) -> None:
        self.hidden_states = [torch.zeros_like(hidden_state) for hidden_state in self.hidden_states]

    def state_dict(self) -> list[Tensor]:
        return self.hidden_states

    def load_state_dict(self, state: list[Tensor]) -> None:
        self.hidden_states = [hidden_state.to(self._reader.device) for hidden_state in state]
