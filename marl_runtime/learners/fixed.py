"""Agents that act and never learn: a trained policy, random play, or a user's function."""

from collections.abc import Callable, Sequence
from operator import itemgetter
from typing import Any

import numpy as np
import torch
from gymnasium.vector.utils import create_empty_array

from marl_runtime.buffers.frames import FrameReader
from marl_runtime.envs.contract import AgentID, Frame, Step
from marl_runtime.envs.sampling import random_actions
from marl_runtime.envs.trees import Tree, leaves, map_tree
from marl_runtime.errors import UsageError
from marl_runtime.learners.actors import Actors
from marl_runtime.learners.base import Context, Learner
from marl_runtime.learners.group import Group


class Player(Learner):
    learns = False


class PolicyPlayer(Player):
    def __init__(self, groups: Sequence[Group], context: Context, greedy: bool = True) -> None:
        super().__init__(context)
        self._groups, self._greedy = groups, greedy
        self._reader = FrameReader(context.spec, [group.agents for group in groups], context.device)
        self.parts["actors"] = self._actors = Actors(groups, self._reader, context)

    def forget(self) -> None:
        self._actors.forget_all()

    @torch.inference_mode()
    def act(self, frame: Frame) -> dict[AgentID, Tree]:
        actions = []
        for group, outputs in zip(self._groups, self._actors.outputs(self._reader.read(frame)), strict=True):
            head = group.policy.head
            # Action values are not logits, so such a policy has no distribution to sample.
            actions.append(
                head.greedy(outputs)
                if self._greedy or group.policy.kind == "values"
                else head.sample(outputs)
            )
        return self._actors.for_env(actions)

    def observe(self, step: Step) -> None:
        self._actors.forget_ended(step)


class RandomPlayer(Player):
    def __init__(self, agents: Sequence[AgentID], context: Context) -> None:
        super().__init__(context)
        self._agents = agents

    def act(self, frame: Frame) -> dict[AgentID, Tree]:
        # Seeded from torch's stream, which is the one that runs save and evaluation sets aside.
        rng = np.random.default_rng(int(torch.randint(2**62, ())))
        spaces, num_envs = self.context.spec.action_spaces, self.context.num_envs
        return {a: random_actions(spaces[a], num_envs, rng, frame.action_mask[a]) for a in self._agents}


class ScriptedPlayer(Player):
    """Calls `function(observation)` for each env in which an agent acts."""

    def __init__(self, agents: Sequence[AgentID], context: Context, function: Callable[[Any], Any]) -> None:
        super().__init__(context)
        self._agents, self._function = agents, function

    def act(self, frame: Frame) -> dict[AgentID, Tree]:
        return {agent: self._act_for(agent, frame) for agent in self._agents}

    def _act_for(self, agent: AgentID, frame: Frame) -> Tree:
        space = self.context.spec.action_spaces[agent]
        # Kept as floats, so that the env's check sees 1.5 where a whole number is due.
        batch = map_tree(lambda x: x.astype(float), create_empty_array(space, self.context.num_envs))
        for env in np.flatnonzero(frame.acting[agent]):
            action = self._function(map_tree(lambda x: x.copy(), map_tree(itemgetter(env), frame.obs[agent])))
            for rows, given in zip(leaves(space, batch), leaves(space, action), strict=True):
                if given is None or np.shape(given) != rows.shape[1:]:
                    raise UsageError(
                        f"The function of agent {agent!r} must act in {space}, but gave {action!r}."
                    )
                rows[env] = given
        return batch
