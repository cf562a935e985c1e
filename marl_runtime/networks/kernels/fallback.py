"""When a kernel may stand in for torch, and how torch takes over when it may not."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.modules import module

from marl_runtime.capture import is_unwatched

with torch.inference_mode():
    _INFERENCE_KEYS = torch._C._dispatch_keys(torch.empty(0, device="cpu")).raw_repr()
with torch.inference_mode(False):
    _PLAIN_KEYS = {_INFERENCE_KEYS, torch._C._dispatch_keys(torch.empty(0, device="cpu")).raw_repr()}


def _is_dense_cpu(x: Any) -> bool:
    return type(x) in (Tensor, nn.Parameter) and torch._C._dispatch_keys(x).raw_repr() in _PLAIN_KEYS


def is_plain_cpu(x: Any) -> bool:
    """Dense memory on the CPU that nothing watches: not sparse, batched, wrapped or being traced."""
    return is_unwatched() and _is_dense_cpu(x)


def suits_kernels(*tensors: Any) -> bool:
    """Kernels know float32 and ordinary backward passes, and nothing of torch's other modes."""
    return is_unwatched() and all(
        _is_dense_cpu(x) and x.dtype is torch.float32 and x.numel() for x in tensors
    )


def is_unaltered(layer: nn.Module, kind: type) -> bool:
    """Whether calling `layer` runs the `forward` of `kind` and nothing else, so that a kernel can skip it."""
    return (
        type(layer) is kind
        and "forward" not in vars(layer)
        and not (layer._forward_hooks or layer._forward_pre_hooks)
        and not (layer._backward_hooks or layer._backward_pre_hooks)
        and not module._has_any_global_hook()
    )


def needs_torch(d_output: Tensor) -> bool:
    """In a backward pass: its own gradient is wanted, or it runs under one of torch's modes."""
    return torch.is_grad_enabled() or not suits_kernels(d_output)


def gradients_by_torch(
    function: Callable[..., Tensor], inputs: Sequence[Tensor], wanted: Sequence[bool], d_output: Tensor
) -> list[Tensor | None]:
    """A kernel's backward pass, by running the `function` that it stands for again."""
    differentiable = torch.is_grad_enabled()
    with torch.enable_grad(), torch.autocast("cpu", enabled=False):
        # Through aliases, since one input may itself have been computed from another.
        aliases = [x.view_as(x) for x in inputs]
        output = function(*aliases)
    asked = [x for x, is_wanted in zip(aliases, wanted, strict=False) if is_wanted]
    gradients = iter(torch.autograd.grad(output, asked, d_output, create_graph=differentiable))
    return [next(gradients) if is_wanted else None for is_wanted in wanted]
