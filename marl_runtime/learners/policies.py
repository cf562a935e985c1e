"""All that a learner written from scratch needs to run its policies."""

from collections.abc import Sequence
from typing import Any, TypeAlias

import torch
from torch import Tensor

from marl_runtime.buffers.frames import FrameReader, stacked
from marl_runtime.buffers.transfer import upload
from marl_runtime.envs.contract import AgentID, Frame, Step
from marl_runtime.envs.trees import Tree
from marl_runtime.learners.actors import Actors
from marl_runtime.learners.base import Context
from marl_runtime.learners.group import Group
from marl_runtime.learners.joint_policy import Chooser, PolicyInput, PolicyOutput
from marl_runtime.networks.recurrent import History

Taken: TypeAlias = list[dict[str, Any]]
"""One step of each group, as tensors (E, A, ...) on the device. A checkpoint can hold it as it is."""


class Policies:
    def __init__(self, groups: Sequence[Group], context: Context) -> None:
        self._groups, self._device = groups, context.device
        self._reader = FrameReader(context.spec, [group.agents for group in groups])
        self._actors = Actors(groups, self._reader, context, scores=True)

    @torch.no_grad()
    def act(self, frame: Frame, choose: Chooser | None = None) -> tuple[dict[AgentID, Tree], Taken]:
        """The frame joins the statistics of the observations before it is acted on."""
        observed, taken = self._reader.read(frame), []
        for index, (group, columns) in enumerate(zip(self._groups, self._reader.columns, strict=True)):
            given = observed.sources[index], observed.masks[index], observed.acting[:, columns]
            obs, mask, acting, state = upload((*given, self._actors.hidden_states[index]), self._device)
            group.policy.inputs.track([obs], [acting])
            taken.append({"obs": obs, "mask": mask, "loss_mask": acting, "hidden_state": state})
        acted = self._actors.act(observed, choose or self._sample)
        drawn = upload((acted.actions, acted.log_probs), self._device)
        for own, actions, log_probs in zip(taken, *drawn, strict=True):
            own |= {"actions": actions, "log_probs": log_probs}
        return acted.for_env, taken

    def observe(self, step: Step) -> None:
        self._actors.forget_ended(step)

    def forget(self) -> None:
        self._actors.forget_all()

    def outputs(self, steps: Sequence[Taken]) -> list[PolicyOutput]:
        """For each group, (T, E, A, ...), from T steps in a row."""
        keys, inputs = ("obs", "mask", "loss_mask", "hidden_state", "actions"), []
        for own in zip(*steps, strict=True):
            each_step = [tuple(step[key] for key in keys) for step in own]
            obs, mask, acting, states, actions = upload(stacked(each_step), self._device)
            history = History(states[0], states.any(-1), acting)  # One that was cleared is all zeros.
            inputs.append(PolicyInput(obs, mask, history, acting, actions))
        return [x for joint in self._actors.joint_policies for x in joint([inputs[i] for i in joint.indices])]

    def _sample(self, index: int, outputs: Tensor) -> Tensor:
        return self._groups[index].policy.head.sample(outputs)

    def state_dict(self) -> list[Tensor]:
        return self._actors.state_dict()

    def load_state_dict(self, state: list[Tensor]) -> None:
        self._actors.load_state_dict(state)
