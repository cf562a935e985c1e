"""MAPPO with a bonus for new observations, by random network distillation (Burda et al. 2019).

marl train mpe/simple_spread --algo scenarios/intrinsic_reward.py:CuriousPPO --set bonus=0.5

Only the learner sees the bonus: logged and evaluated returns are the env's own. Observations must be Boxes.
"""

from dataclasses import replace

import torch
from gymnasium.spaces import flatdim
from torch import nn

from marl_runtime.extend import PPO, Scheduled


def network(group):
    return nn.Sequential(nn.Linear(flatdim(group.observation_space), 64), nn.ReLU(), nn.Linear(64, 16))


class CuriousPPO(PPO):
    class Settings(PPO.Settings):
        bonus: Scheduled = 0.1
        """Reward for each unit of the predictor's error."""

    def __init__(self, groups, context):
        super().__init__(groups, context)
        # Checkpoints hold these, as they do any attribute that has a state_dict.
        self.fixed = nn.ModuleList(map(network, groups)).requires_grad_(False).to(context.device)
        self.predictors = nn.ModuleList(map(network, groups)).to(context.device)
        self.adam = self.make_optimiser(self.predictors, groups[0].settings, lr=1e-3)

    def observe(self, step):
        rewards, loss = dict(step.rewards), 0
        for group, fixed, predictor in zip(self.groups, self.fixed, self.predictors, strict=True):
            obs, alive = (
                torch.as_tensor(group.stack(x), dtype=torch.float32, device=self.context.device)
                for x in (step.reached.obs, step.reached.alive)
            )
            errors = (predictor(obs.flatten(2)) - fixed(obs.flatten(2))).square().mean(-1) * alive
            loss = loss + errors.mean()
            self.log(group, novelty=errors.mean())
            bonuses = self.now(group.settings.bonus) * errors.detach().cpu().numpy()
            for slot, agent in enumerate(group.agents):
                rewards[agent] = rewards[agent] + bonuses[:, slot]
        self.adam.minimise(loss)
        super().observe(replace(step, rewards=rewards))
