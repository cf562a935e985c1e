"""The dense layer and layer normalisation. On a CPU they give torch's values by a compiled route."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from marl_runtime.networks.kernels.dense import FUSED, dense
from marl_runtime.networks.kernels.fallback import suits_kernels
from marl_runtime.networks.kernels.layer_norm import EPSILON, layer_norm
from marl_runtime.networks.kernels.tile import HAS_AVX512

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
# With AVX2 the library's products have caught up by 512 x 512, and for one output they are faster.
_MOST_WEIGHTS = 2**20 if HAS_AVX512 else 2**17


def concatenate(parts: list[Tensor], axis: int = -1) -> Tensor:
    """`torch.cat`, without the copy when there is one part."""
    return parts[0] if len(parts) == 1 else torch.cat(parts, axis)


def activate(x: Tensor, activation: str) -> Tensor:
    return _ACTIVATIONS[activation](x)


def initialise(weight: Tensor, init: str, gain: float) -> None:
    (nn.init.orthogonal_ if init == "orthogonal" else nn.init.xavier_uniform_)(weight, gain)


class Dense(nn.Linear):
    def __init__(
        self, inputs: int, outputs: int, init: str = "orthogonal", gain: float = 1.0, activation: str = "none"
    ) -> None:
        super().__init__(inputs, outputs)
        initialise(self.weight, init, gain)
        nn.init.zeros_(self.bias)
        self.activation = activation

    def forward(self, x: Tensor) -> Tensor:
        weight, bias, activation = self.weight, self.bias, self.activation
        if not (suits_kernels(x, weight, bias) and _fit_the_kernel(x, weight, bias)):
            return activate(functional.linear(x, weight, bias), activation)
        if activation in FUSED:
            return dense(x, weight, bias, activation)
        return activate(dense(x, weight, bias, "none"), activation)


class LayerNorm(nn.LayerNorm):
    def forward(self, x: Tensor) -> Tensor:
        weight, bias = self.weight, self.bias
        if (
            suits_kernels(x, weight, bias)
            and x.shape[-1:] == weight.shape == bias.shape == self.normalized_shape
            and x.numel() >= _LEAST_ROWS * len(weight)
            and self.eps == EPSILON
        ):
            return layer_norm(x.contiguous(), weight, bias)
        return super().forward(x)


def _fit_the_kernel(x: Tensor, weight: Tensor, bias: Tensor) -> bool:
    """Kernels check no bounds, so wrong shapes are left for torch to refuse."""
    return (
        x.dim() > 1
        and weight.shape == (*bias.shape, x.shape[-1])
        and bias.dim() == 1
        and x.numel() >= _LEAST_ROWS * x.shape[-1]
        and weight.numel() <= _MOST_WEIGHTS
        and len(weight) > 1
    )
