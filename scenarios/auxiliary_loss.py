"""MAPPO whose policies also learn to predict their next reward.

marl train mpe/simple_spread --algo scenarios/auxiliary_loss.py:RewardPredictingPPO --set aux_coef=0.3
"""

import torch
from torch import nn

from marl_runtime.extend import PPO, Scheduled


class RewardPredictingPPO(PPO):
    class Settings(PPO.Settings):
        aux_coef: Scheduled = 0.1
        """Weight of the squared error of the predicted reward."""

    def extra_modules(self, group):
        policy = group.policy
        return {"predictor": nn.Linear(policy.feature_width + policy.head.encoded_width, 1)}

    def extra_fields(self, group, step):
        return {"reward": group.stack(step.rewards)}

    def policy_loss(self, group, batch, output):
        loss, logs = super().policy_loss(group, batch, output)
        actions = group.policy.head.encode(batch.actions)
        predicted = group.policy.extra["predictor"](torch.cat([output.features, actions], -1)).squeeze(-1)
        error = batch.mean((predicted - batch.extra["reward"]).square())
        return loss + self.now(group.settings.aux_coef) * error, logs | {"aux_loss": error}
