"""HATRPO (Kuba et al. 2022): HAPPO's sequential update, with a trust-region step for each policy."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from marl_runtime.learners.losses import mean_weights
from marl_runtime.learners.on_policy.happo import HAPPO
from marl_runtime.learners.on_policy.minibatch_sgd import SGDTask
from marl_runtime.learners.on_policy.ppo import score
from marl_runtime.learners.settings import Fraction, Positive, PPOSettings, Rate, Scheduled


class HATRPOSettings(PPOSettings):
    kl_limit: Scheduled = 0.01
    """The largest mean KL divergence between a policy and its update. Without a schedule, `lr_decay`
    applies to it. `lr`, `epochs` and `minibatches` are for the critic alone, and `clip` is not used."""
    cg_iterations: Positive = 10
    """Steps of conjugate gradient towards the natural gradient."""
    cg_damping: Rate = 0.1
    """Added to the diagonal of the Fisher matrix."""
    line_search_steps: Positive = 10
    """How often a step may be halved before it is given up."""
    accept_ratio: Fraction = 0.1
    """The least share of the predicted gain that a step must bring."""


def conjugate_gradient(
    product: Callable[[Tensor], Tensor], b: Tensor, iterations: int
) -> tuple[Tensor, Tensor]:
    """The x for which `product(x)` is nearest to b, and that product."""
    x, residual, direction = torch.zeros_like(b), b, b
    for _ in range(iterations):
        if (size := residual @ residual) <= 1e-10 * (b @ b):
            break
        image = product(direction)
        length = size / (direction @ image)
        x, residual = x + length * direction, residual - length * image
        direction = residual + residual @ residual / size * direction
    return x, b - residual


class HATRPO(HAPPO):
    Settings = HATRPOSettings

    def surrogate(self, settings: PPOSettings, ratio: Tensor, advantages: Tensor) -> Tensor:
        return -ratio * advantages

    def fit_policy(self, index: int, task: SGDTask) -> None:
        group, optimiser, (batch,) = self.groups[index], task.optimiser, task.batches
        settings: Any = group.settings
        batch = batch._replace(weights=mean_weights(batch.loss_mask))
        limit, start = self.now(settings.kl_limit, settings.lr_decay), optimiser.weights.clone()
        with torch.enable_grad():
            (output,) = self.policies[index]([batch.policy_input()])
            log_ratio, _ = score(group, batch, output)
            before, logs = self.policy_loss(group, batch, output)
            # To second order the KL divergence is half the squared log-ratio, whose Hessian is the Fisher.
            kl = batch.mean((log_ratio - log_ratio.detach()).square()) / 2
            kl_gradient = optimiser.gradient(kl, create_graph=True)
            gradient = optimiser.gradient(before, retain_graph=True)

            def fisher_times(x: Tensor) -> Tensor:
                return optimiser.gradient(kl_gradient @ x, retain_graph=True) + settings.cg_damping * x

            direction, image = conjugate_gradient(fisher_times, gradient, settings.cg_iterations)
        step = direction * (2 * limit / (direction @ image).clamp(min=1e-20)).sqrt()
        for halvings in range(settings.line_search_steps):
            optimiser.assign(start - step / 2**halvings)
            after, new_logs = self.policy_loss(group, batch, *self.policies[index]([batch.policy_input()]))
            predicted = gradient @ step / 2**halvings
            if new_logs["kl"] <= limit and before - after > settings.accept_ratio * predicted:
                logs = new_logs | {"improvement": before - after}
                break
        else:
            optimiser.assign(start)
            logs |= {"improvement": torch.zeros_like(before)}
        self.log(group, **logs, expected_improvement=predicted, policy_grad_norm=gradient.norm())
