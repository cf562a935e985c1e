"""Running means and spreads, for observations, rewards and value targets."""

import torch
from torch import Tensor, nn

_MIN_VARIANCE = 1e-4


class Moments(nn.Module):
    """The mean and standard deviation of each of W columns, over all that `update` was shown."""

    count: Tensor
    sums: Tensor
    mean: Tensor
    std: Tensor

    def __init__(self, width: int) -> None:
        super().__init__()
        self.register_buffer("count", torch.zeros(width, dtype=torch.float64))
        self.register_buffer("sums", torch.zeros(2, width, dtype=torch.float64))
        self.register_buffer("mean", torch.zeros(width))
        self.register_buffer("std", torch.ones(width))

    def update(self, x: Tensor, counted: Tensor) -> None:
        """`x` is (..., W), or any shape if W is 1. `counted` is bool and broadcasts to it."""
        width = len(self.count)
        counted = counted.expand_as(x).reshape(-1, width)
        x = x.reshape(-1, width).double() * counted
        self.count += counted.sum(0)
        self.sums += torch.stack([x.sum(0), x.square().sum(0)])
        mean, mean_square = self.sums / self.count.clamp(min=1)
        variance = torch.where(self.count > 1, mean_square - mean.square(), 1.0)
        self.mean.copy_(mean)
        self.std.copy_(variance.clamp(min=_MIN_VARIANCE).sqrt())

    def standardise(self, x: Tensor) -> Tensor:
        return (x - self.mean) / self.std

    def restore(self, x: Tensor) -> Tensor:
        """The inverse of `standardise`."""
        return torch.addcmul(self.mean, x, self.std)
