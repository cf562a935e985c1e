"""Linear and tanh layers that give torch's values by faster routes on a CPU."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

# oneDNN multiplies about twice as fast as the BLAS behind `torch.mm` on AMD, but each call costs 10 us more.
_ONEDNN_MIN_PRODUCTS = 1_500_000
_ONEDNN_MIN_WIDTH = 16
_HAS_ONEDNN = torch.backends.mkldnn.is_available()


def is_plain_cpu(x: Tensor) -> bool:
    """Whether NumPy can read `x`. A tensor that is being traced for export is of a subclass."""
    return type(x) is Tensor and x.is_cpu and x.dtype is torch.float32


def side_by_side(parts: list[Tensor], axis: int = -1) -> Tensor:
    """`torch.cat`, without the copy when there is one part."""
    return parts[0] if len(parts) == 1 else torch.cat(parts, axis)


def _suits_onednn(x: Tensor, weight: Tensor) -> bool:
    outputs = weight.shape[0]
    return _HAS_ONEDNN and outputs >= _ONEDNN_MIN_WIDTH and x.numel() * outputs >= _ONEDNN_MIN_PRODUCTS


def affine(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`x @ weight.T + bias` on a CPU, outside autograd."""
    if _suits_onednn(x, weight):
        return torch.ops.mkldnn._linear_pointwise.default(x, weight, bias, "none", [], "")
    return functional.linear(x, weight, bias)


def weight_gradient(x: Tensor, output_gradient: Tensor) -> Tensor:
    """The gradient of `affine` for its weight, summed over all leading axes."""
    return affine(output_gradient.flatten(0, -2).t(), x.flatten(0, -2).t())


class _Affine(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        ctx.save_for_backward(x, weight)
        return affine(x, weight, bias)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        x, weight = ctx.saved_tensors
        for_x, for_weight, for_bias = ctx.needs_input_grad
        return (
            affine(gradient, weight.t()) if for_x else None,
            weight_gradient(x, gradient) if for_weight else None,
            gradient.flatten(0, -2).sum(0) if for_bias else None,
        )


def linear(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    """`torch.nn.functional.linear`."""
    if is_plain_cpu(x) and _suits_onednn(x, weight):
        return _Affine.apply(x, weight, bias)
    return functional.linear(x, weight, bias)


def initialise(weight: Tensor, init: str, gain: float) -> None:
    (nn.init.orthogonal_ if init == "orthogonal" else nn.init.xavier_uniform_)(weight, gain)


class Dense(nn.Linear):
    def __init__(self, inputs: int, outputs: int, init: str, gain: float = 1.0) -> None:
        super().__init__(inputs, outputs)
        initialise(self.weight, init, gain)
        nn.init.zeros_(self.bias)

    def forward(self, x: Tensor) -> Tensor:
        return linear(x, self.weight, self.bias)


def _numpy_tanh(x: Tensor) -> Tensor:
    y = torch.empty_like(x)
    np.tanh(x.detach().numpy(), out=y.numpy())
    return y


class _Tanh(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor) -> Tensor:
        y = _numpy_tanh(x)
        ctx.save_for_backward(y)
        return y

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Tensor:
        return torch.ops.aten.tanh_backward.default(gradient, *ctx.saved_tensors)


class Tanh(nn.Module):
    """NumPy's vectorised tanh is ten times as fast as torch's, which costs more than the layer before it."""

    def forward(self, x: Tensor) -> Tensor:
        if not is_plain_cpu(x):
            return x.tanh()
        return _Tanh.apply(x) if x.requires_grad else _numpy_tanh(x)
