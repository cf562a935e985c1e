"""PopArt (van Hasselt et al. 2016): value statistics change without changing what the critic predicts."""

import torch
from torch import Tensor, nn

from marl_runtime.errors import UsageError
from marl_runtime.learners.settings import PPOSettings
from marl_runtime.networks.critics import ValueNetwork
from marl_runtime.networks.running_mean_std import RunningMeanStd
from marl_runtime.networks.team_models.critic import TeamCritic


def output_layer(network: ValueNetwork, settings: PPOSettings) -> nn.Linear:
    """The layer that PopArt rescales. Each of its outputs has statistics of its own."""
    layer = network.output.output if isinstance(network.output, TeamCritic) else network.output
    if not settings.normalize_values:
        raise UsageError("popart is a way to standardise values, so it needs normalize_values = true.")
    if not isinstance(layer, nn.Linear):
        raise UsageError(
            f"popart rescales a built-in critic's last layer, and cannot find that of {settings.critic!r}. "
            "Set popart = false; normalize_values standardises the targets without it."
        )
    return layer


@torch.no_grad()
def update_preserving(
    scale: RunningMeanStd, layer: nn.Linear, targets: Tensor, loss_mask: Tensor, outputs: Tensor
) -> Tensor:
    """Add `targets` to `scale`, and rescale `layer` to match. Returns its old `outputs` in the new units."""
    mean, std = scale.mean.clone(), scale.std.clone()
    scale.update(targets, loss_mask)
    # Before the targets have varied, the outputs stand for nothing that could be preserved.
    is_known = std * scale.gain > 0
    factor = torch.where(is_known, std * scale.gain, 1.0)
    shift = scale.standardise(mean) * is_known
    layer.weight.mul_(factor.unsqueeze(-1))
    layer.bias.mul_(factor).add_(shift)
    return outputs * factor + shift
