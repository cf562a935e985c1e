"""Whatever is done to a layer that has a kernel, it ends as torch's does: in equal numbers, or an error."""

import pytest
import torch
from torch import nn
from torch.autograd import forward_ad
from torch.nn.utils import prune
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint
from torch.utils.flop_counter import FlopCounterMode

from marl_runtime.networks.layers import Dense, LayerNorm, activate
from marl_runtime.networks.recurrent import History, unroll_cell, unroll_layer

STEPS, ROWS, WIDTH = 3, 50, 6


class Linear(nn.Module):
    def __init__(self, ours, activation):
        super().__init__()
        self.inner = Dense(WIDTH, WIDTH, "xavier", 1.0, activation)
        nn.init.normal_(self.inner.bias)
        if not ours:
            self.inner.forward = lambda x: activate(nn.Linear.forward(self.inner, x), activation)

    def forward(self, x):
        return self.inner(x)


class Normalised(nn.Module):
    def __init__(self, ours):
        super().__init__()
        self.inner = (LayerNorm if ours else nn.LayerNorm)(WIDTH)
        for parameter in self.parameters():
            nn.init.normal_(parameter)

    def forward(self, x):
        return self.inner(x)


class Recurrent(nn.Module):
    def __init__(self, ours):
        super().__init__()
        self.inner, self.unroll = nn.GRUCell(WIDTH, WIDTH), unroll_layer if ours else unroll_cell
        self.masks = torch.rand(2, STEPS, ROWS) < 0.8

    def forward(self, x):
        return self.unroll(self.inner, x, History(x[0], *self.masks))


def gradients(layer, x, y, **options):
    return torch.autograd.grad(y.square().sum(), [x, *layer.parameters()], **options)


def plainly(layer, x):
    return gradients(layer, x, layer(x))


def output_changed_in_place(layer, x):
    return gradients(layer, x, layer(x).mul_(3).add_(1))


def input_changed_in_place(layer, x):
    y = layer(copy := x.clone())
    copy.mul_(3)
    return gradients(layer, x, y)


def weight_changed_in_place(layer, x):
    y = layer(x)
    with torch.no_grad():
        next(layer.parameters()).mul_(3)
    return gradients(layer, x, y)


def second_derivative(layer, x):
    first = gradients(layer, x, layer(layer(x)), create_graph=True)
    return first, gradients(layer, x, torch.cat([each.flatten() for each in first]) / 100)


def backward_twice(layer, x):
    y = layer(x)
    return gradients(layer, x, y, retain_graph=True), gradients(layer, x, y)


def only_the_last_bias_trains(layer, x):
    bias = [*layer.requires_grad_(False).parameters()][-1].requires_grad_()
    return torch.autograd.grad(layer(x.detach()).sum(), bias)


def only_the_first_weight_trains(layer, x):
    weight = next(layer.requires_grad_(False).parameters()).requires_grad_()
    return torch.autograd.grad(layer(x.detach()).sum(), weight)


def too_narrow(layer, x):
    return layer(x[..., 1:])


def too_wide(layer, x):
    return layer(x.repeat(1, 1, 2))


def other_dtype(layer, x):
    return layer(x.double())


def other_dtype_of_weights(layer, x):
    return layer.double()(x)


def vmap(layer, x):
    return torch.vmap(layer)(torch.stack([x, -x]))


def vmap_over_something_else(layer, x):
    return torch.vmap(lambda factor: factor * layer(x))(torch.arange(2.0))


def functional_gradient(layer, x):
    loss = lambda weights: torch.func.functional_call(layer, weights, x.detach()).square().sum()  # noqa: E731
    return torch.func.grad(loss)(dict(layer.named_parameters()))


def forward_mode(layer, x):
    with forward_ad.dual_level():
        return tuple(forward_ad.unpack_dual(layer(forward_ad.make_dual(x, x.cos()))))


def batched_gradients(layer, x):
    return torch.autograd.grad(layer(x), x, torch.stack([x, x.cos()]).detach(), is_grads_batched=True)


def autocast(layer, x):
    with torch.autocast("cpu"):
        return layer(x)


def hooks(layer, x):
    layer.inner.register_forward_hook(lambda module, inputs, output: 2 * output)
    layer.inner.register_full_backward_hook(lambda module, into, _: tuple(-each for each in into))
    return plainly(layer, x)


def pruned(layer, x):
    prune.l1_unstructured(layer.inner, next(layer.inner.named_parameters())[0], 0.5)
    return plainly(layer, x), plainly(layer, x)


def without_bias(layer, x):
    setattr(layer.inner, [*layer.inner.named_parameters()][-1][0], None)
    return plainly(layer, x)


def checkpointed(layer, x):
    return gradients(layer, x, checkpoint(layer, x, use_reentrant=False))


def traced(layer, x):
    return torch.jit.trace(layer, x, check_trace=False)(x.cos())


def counted(layer, x):
    with FlopCounterMode(display=False) as counter:
        layer(x)
    return counter.get_total_flops()


USES = [
    *(plainly, output_changed_in_place, input_changed_in_place, weight_changed_in_place, second_derivative),
    *(backward_twice, only_the_last_bias_trains, only_the_first_weight_trains, too_narrow, too_wide),
    *(other_dtype, other_dtype_of_weights, vmap, vmap_over_something_else, functional_gradient, forward_mode),
    *(batched_gradients, autocast, hooks, pruned, without_bias, checkpointed, traced, counted),
]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("use", USES)
@pytest.mark.parametrize("kind", ["none", "tanh", "relu", "norm", "gru"])
def test_a_layer_behaves_as_torchs(kind, use):
    results = []
    for ours in (False, True):
        torch.manual_seed(0)
        layer = {"gru": Recurrent, "norm": Normalised}.get(kind, lambda ours: Linear(ours, kind))(ours)
        try:
            results.append(use(layer, torch.randn(STEPS, ROWS, WIDTH, requires_grad=True)))
        except RuntimeError:
            results.append(None)
    assert_close(*results, atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize("layer", [Linear(True, "tanh"), Normalised(True), Recurrent(True)])
def test_those_layers_do_use_their_kernels(layer):
    assert isinstance(
        layer(torch.zeros(STEPS, ROWS, WIDTH)).grad_fn, torch.autograd.function.BackwardCFunction
    )
