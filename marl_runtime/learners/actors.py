"""Policies at play: one step at a time, with each agent's hidden state in each env."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from marl_runtime.buffers.frames import FrameReader, Observed, Sources
from marl_runtime.buffers.storage import map_tensors
from marl_runtime.buffers.transfer import download, upload
from marl_runtime.capture import Captured
from marl_runtime.envs.contract import AgentID, Step
from marl_runtime.envs.trees import Tree, leaf_spaces, nest
from marl_runtime.learners.base import Context
from marl_runtime.learners.group import Group
from marl_runtime.learners.joint_policy import Chooser, JointPolicy, PolicyInput, joint_policies
from marl_runtime.networks.recurrent import History


class Acted(NamedTuple):
    """Tensors are on the CPU, (E, A, ...) for each group."""

    outputs: tuple[Tensor, ...]
    actions: tuple[Tensor, ...]
    log_probs: tuple[Tensor, ...]
    """Only if they were asked for."""
    for_env: dict[AgentID, Tree]


class _Step:
    """What happens on the device in one step. It changes nothing, so it can be captured."""

    def __init__(self, policies: Sequence[JointPolicy], columns: Sequence[slice], scores: bool) -> None:
        self._policies, self._columns, self._scores = policies, columns, scores

    def __call__(
        self, choose: Chooser, sources: Sources, masks: tuple, acting: Tensor, states: Sequence[Tensor | None]
    ) -> list[tuple]:
        """For each group: outputs, actions, log-probabilities, the new hidden state, and the env's leaves."""
        found = []
        for joint in self._policies:
            inputs = []
            for index in joint.indices:
                own, state = acting[None, :, self._columns[index]], states[index]
                obs, mask = map_tensors(lambda x: x[None], (sources[index], masks[index]))
                inputs.append(
                    PolicyInput(obs, mask, History() if state is None else History(state, None, own), own)
                )
            rows = zip(joint.indices, joint.groups, joint.act(inputs, choose), strict=True)
            for index, group, (outputs, action, state) in rows:
                head = group.policy.head
                log_prob = head.log_prob(outputs, action) if self._scores else None
                found.append(
                    (
                        outputs,
                        action,
                        log_prob,
                        None if states[index] is None else state,
                        *head.for_env(action),
                    )
                )
        return found


class Actors:
    def __init__(
        self, groups: Sequence[Group], reader: FrameReader, context: Context, scores: bool = False
    ) -> None:
        """`scores` asks for the actions' log-probabilities."""
        self._groups, self._device = groups, context.device
        self.hidden_states = [
            torch.zeros(context.num_envs, len(g.agents), g.policy.core.hidden_state_width) for g in groups
        ]
        self._recurrent = [
            index for index, hidden_state in enumerate(self.hidden_states) if hidden_state.shape[-1]
        ]
        self._dtypes = [[leaf.dtype for leaf in leaf_spaces(g.policy.action_space)] for g in groups]
        self.joint_policies = joint_policies(groups, context.spec.agents)
        self._step = Captured(_Step(self.joint_policies, reader.columns, scores))

    def act(self, observed: Observed, choose: Chooser) -> Acted:
        """An agent's hidden state moves on only if it acts."""
        states = [state if state.shape[-1] else None for state in self.hidden_states]
        inputs = observed.sources[: len(states)], observed.masks, observed.acting, states
        found = download(self._step(choose, *upload(inputs, self._device)), self._device)
        for_env = {}
        for index, (group, (_, _, _, state, *leaves)) in enumerate(zip(self._groups, found, strict=True)):
            if state is not None:
                self.hidden_states[index] = state
            pairs = zip(leaves, self._dtypes[index], strict=True)
            arrays, space = [x.numpy().astype(dtype, copy=False) for x, dtype in pairs], group.action_space
            for slot, agent in enumerate(group.agents):
                for_env[agent] = nest(space, (array[:, slot] for array in arrays))
        outputs, actions, log_probs, *_ = zip(*found, strict=False)
        return Acted(outputs, actions, log_probs, for_env)

    def peek(self, observed: Observed) -> Acted:
        """What a greedy `act` would give, without moving any hidden state on."""
        before = list(self.hidden_states)
        acted = self.act(observed, self._greedy)
        self.hidden_states = before
        return acted

    def _greedy(self, index: int, outputs: Tensor) -> Tensor:
        return self._groups[index].policy.head.greedy(outputs)

    def blank_actions(self) -> tuple[Tensor, ...]:
        return tuple(torch.zeros(len(g.agents), g.policy.head.columns) for g in self._groups)

    def forget_ended(self, step: Step) -> None:
        if not self._recurrent or step.current is step.reached:
            return
        for index in self._recurrent:
            ended = [
                step.terminations[a] | step.truncations[a] | step.ended for a in self._groups[index].agents
            ]
            keep = torch.from_numpy(~np.stack(ended, 1))
            self.hidden_states[index] = self.hidden_states[index] * keep.unsqueeze(-1)

    def forget_agent(self, agent: AgentID) -> None:
        for index in self._recurrent:
            keep = torch.from_numpy(np.array([[other != agent] for other in self._groups[index].agents]))
            self.hidden_states[index] = self.hidden_states[index] * keep

    def forget_all(self) -> None:
        self.hidden_states = [torch.zeros_like(hidden_state) for hidden_state in self.hidden_states]

    def state_dict(self) -> list[Tensor]:
        return self.hidden_states

    def load_state_dict(self, state: list[Tensor]) -> None:
        self.hidden_states = [hidden_state.cpu() for hidden_state in state]
