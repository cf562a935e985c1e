"""The dense layer. On a CPU it gives torch's values by a compiled route."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from marl_runtime.networks.kernels.dense import FUSED, dense

_ACTIVATIONS = {
    "none": lambda x: x,
    "tanh": torch.tanh,
    "relu": torch.relu,
    "elu": functional.elu,
    "gelu": functional.gelu,
    "silu": functional.silu,
}
# With fewer rows, laying the weights out costs more than the kernel saves.
_LEAST_ROWS = 48
_MOST_WEIGHTS = 2**20


def is_plain_cpu(x: Tensor) -> bool:
    """A tensor that is being traced for export is of a subclass, which NumPy cannot read."""
    return type(x) is Tensor and x.is_cpu


def suits_kernels(x: Tensor, weight: Tensor) -> bool:
    return is_plain_cpu(x) and x.dtype is torch.float32 and weight.numel() <= _MOST_WEIGHTS


def concatenate(parts: list[Tensor], axis: int = -1) -> Tensor:
    """`torch.cat`, without the copy when there is one part."""
    return parts[0] if len(parts) == 1 else torch.cat(parts, axis)


def activate(x: Tensor, activation: str) -> Tensor:
    return _ACTIVATIONS[activation](x)


def initialise(weight: Tensor, init: str, gain: float) -> None:
    (nn.init.orthogonal_ if init == "orthogonal" else nn.init.xavier_uniform_)(weight, gain)


class Dense(nn.Linear):
    def __init__(
        self, inputs: int, outputs: int, init: str, gain: float = 1.0, activation: str = "none"
    ) -> None:
        super().__init__(inputs, outputs)
        initialise(self.weight, init, gain)
        nn.init.zeros_(self.bias)
        self.activation = activation

    def forward(self, x: Tensor) -> Tensor:
        weight, activation = self.weight, self.activation
        if not (suits_kernels(x, weight) and x.numel() >= _LEAST_ROWS * self.in_features):
            return activate(functional.linear(x, weight, self.bias), activation)
        if activation in FUSED:
            return dense(x, weight, self.bias, activation)
        return activate(dense(x, weight, self.bias, "none"), activation)
