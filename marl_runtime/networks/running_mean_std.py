"""Running means and standard deviations, for observations and value targets."""

import torch
from torch import Tensor, nn

_LEAST_STD = 1e-30  # Its inverse must fit in a float32.


class RunningMeanStd(nn.Module):
    """The mean and standard deviation of each of W columns, over all that `update` was shown.

    Nothing here has a unit, so standardised numbers are the same for any scale and offset of a column. One
    that has not varied yet is standardised to 0, whatever its value.
    """

    count: Tensor
    origin: Tensor
    sums: Tensor
    mean: Tensor
    std: Tensor
    gain: Tensor

    def __init__(self, width: int, dtype: torch.dtype = torch.float32) -> None:
        super().__init__()
        self.register_buffer("count", torch.zeros(width, dtype=torch.float64))
        # Sums are taken from a column's first value, so that a large offset does not swallow its variance.
        self.register_buffer("origin", torch.zeros(width, dtype=torch.float64))
        self.register_buffer("sums", torch.zeros(2, width, dtype=torch.float64))
        for name in ("mean", "std", "gain"):
            self.register_buffer(name, torch.zeros(width, dtype=dtype))
        self._has_origins = False

    def update(self, x: Tensor, valid: Tensor) -> None:
        """`x` is (..., W), or any shape if W is 1. `valid` is bool and broadcasts to it."""
        width = len(self.count)
        x, valid = x.reshape(-1, width).double(), valid.expand_as(x).reshape(-1, width)
        if not self._has_origins:
            first = x.gather(0, valid.byte().argmax(0, keepdim=True))[0]
            self.origin.copy_(torch.where(self.count > 0, self.origin, first * valid.any(0)))
            self._has_origins = bool((valid.any(0) | (self.count > 0)).all())
        x = (x - self.origin) * valid
        self.count += valid.sum(0)
        self.sums += torch.stack([x.sum(0), x.square().sum(0)])
        mean, mean_square = self.sums / self.count.clamp(min=1)
        std = (mean_square - mean.square()).clamp(min=0).sqrt()
        self.mean.copy_(self.origin + mean)
        self.std.copy_(std)
        self.gain.copy_(torch.where(std > _LEAST_STD, 1 / std, 0))

    def standardise(self, x: Tensor) -> Tensor:
        return (x - self.mean) * self.gain

    def restore(self, x: Tensor, columns: slice = slice(None)) -> Tensor:
        """The inverse of `standardise`, for all columns or some."""
        return torch.addcmul(self.mean[columns], x, self.std[columns])
