"""A learner from scratch: REINFORCE, on the rewards of the next `horizon` steps at most.

marl train mpe/simple_spread --algo scenarios/reinforce.py:Reinforce
"""

from typing import Annotated

import torch

from marl_runtime.extend import LEARNER_WIDE, Learner, Policies


class Reinforce(Learner):
    class Settings(Learner.Settings):
        horizon: Annotated[int, LEARNER_WIDE] = 25

    def __init__(self, groups, context):
        super().__init__(groups, context)
        self.settings, self.policies, self.rollout = groups[0].settings, Policies(groups, context), []
        trained = [x for group in groups for x in (group.policy, group.team_model) if x is not None]
        self.optimiser = self.make_optimiser(torch.nn.ModuleList(trained), self.settings)

    def act(self, frame):
        actions, taken = self.policies.act(frame)
        self.rollout.append(taken)
        return actions

    def observe(self, step):
        super().observe(step)
        self.policies.observe(step)
        for group, own in zip(self.groups, self.rollout[-1], strict=True):
            ended = group.stack(step.terminations) | group.stack(step.truncations)
            own |= {"rewards": torch.tensor(group.stack(step.rewards)), "ended": torch.tensor(ended)}
        if len(self.rollout) == self.settings.horizon:
            rows = self.groups, zip(*self.rollout, strict=True), self.policies.outputs(self.rollout)
            self.optimiser.minimise(sum(map(self.loss, *rows)))
            self.rollout, self.updates = [], self.updates + 1

    def loss(self, group, steps, output):
        returns = [0.0]
        for step in reversed(steps):
            returns.insert(0, step["rewards"] + self.settings.gamma * ~step["ended"] * returns[0])
        returns = torch.stack(returns[:-1]).to(self.context.device)
        actions, loss_mask = (torch.stack([step[key] for step in steps]) for key in ("actions", "loss_mask"))
        log_probs, entropy = group.policy.head.score(output.outputs, actions.to(returns.device))
        self.log(group, entropy=entropy.mean())
        return -(log_probs * (returns - returns.mean(1, keepdim=True)) * loss_mask).mean()

    def forget(self):
        self.policies.forget()
        self.rollout = []

    def state_dict(self):
        return super().state_dict() | {"rollout": self.rollout}

    def load_state_dict(self, state):
        super().load_state_dict(state)
        self.rollout = state["rollout"]
