import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.testing import assert_close

from marl_runtime.networks.layers import Dense, LayerNorm, activate
from marl_runtime.networks.recurrent import Core, History, unroll_cell, unroll_layer
from marl_runtime.networks.running_mean_std import RunningMeanStd
from marl_runtime.networks.settings import NetworkSettings


def assert_same_function(ours, theirs, inputs, tolerance=1e-4):
    results = []
    for function in (ours, theirs):
        output = function()
        weights = torch.randn(output.shape, generator=torch.Generator().manual_seed(1))
        results.append((output, *torch.autograd.grad((output * weights).sum(), inputs)))
    assert_close(*results, atol=tolerance, rtol=1e-4)


@settings(max_examples=60, derandomize=True, deadline=None)
@given(
    st.integers(1, 150),
    st.integers(1, 300),
    st.integers(1, 140) | st.sampled_from([1, 16, 64]),
    st.sampled_from(["none", "tanh", "relu", "elu"]),
)
def test_a_dense_layer_matches_torch(rows, inputs, outputs, activation):
    torch.manual_seed(0)
    layer, x = (
        Dense(inputs, outputs, "xavier", 1.0, activation),
        torch.randn(inputs, rows, 2, requires_grad=True),
    )
    torch.nn.init.normal_(layer.bias)
    assert_same_function(
        lambda: layer(x.permute(2, 1, 0)),
        lambda: activate(
            torch.nn.functional.linear(x.permute(2, 1, 0), layer.weight, layer.bias), activation
        ),
        [x, *layer.parameters()],
    )


@pytest.mark.parametrize(("rows", "inputs", "outputs"), [(1031, 150, 70), (2051, 64, 130), (4099, 7, 300)])
def test_layers_that_are_cut_into_parts_match_torch(rows, inputs, outputs):
    torch.manual_seed(0)
    layer, norm = Dense(inputs, outputs, "xavier", 1.0, "tanh"), LayerNorm(outputs)
    x = torch.randn(rows, inputs, requires_grad=True)
    assert_same_function(
        lambda: norm(layer(x) + 30),
        lambda: torch.nn.LayerNorm.forward(norm, torch.nn.Linear.forward(layer, x).tanh() + 30),
        [x, *layer.parameters(), *norm.parameters()],
        3e-3,
    )


def test_the_compiled_tanh_is_exact_to_float32_and_passes_nan_on():
    layer, x = Dense(1, 2, "orthogonal", 1.0, "tanh"), torch.linspace(-30, 30, 60_001)[:, None]
    layer.weight.data.fill_(1)
    x[0] = torch.nan
    assert_close(layer(x), x.tanh().expand(-1, 2), atol=5e-7, rtol=0, equal_nan=True)


@settings(max_examples=25, derandomize=True, deadline=None)
@given(
    st.integers(1, 6),
    st.sampled_from([1, 5, 200]),
    st.sampled_from([1, 7, 64]),
    st.booleans(),
    st.sampled_from([1, 30]),
)
def test_the_gru_kernel_matches_torchs_cell(steps, batch, width, masked, scale):
    torch.manual_seed(0)
    cell = torch.nn.GRUCell(width, width)
    x = (torch.randn(steps, batch, width) * scale).requires_grad_()
    hidden_state = torch.randn(batch, width, requires_grad=True)
    history = History(hidden_state, *(torch.rand(steps, batch) < 0.7 if masked else None for _ in range(2)))
    assert_same_function(
        lambda: unroll_layer(cell, x, history),
        lambda: unroll_cell(cell, x, history),
        [x, hidden_state, *cell.parameters()],
        1e-4 * scale,
    )


@pytest.mark.parametrize(("rnn", "reference"), [("gru", torch.nn.GRU), ("lstm", torch.nn.LSTM)])
def test_a_stacked_core_matches_torchs_module(rnn, reference):
    torch.manual_seed(0)
    core, theirs = (
        Core(NetworkSettings(hidden=(8,), rnn=rnn, rnn_layers=2, rnn_skip=False)),
        reference(8, 8, 2),
    )
    for layer, cell in enumerate(core.cells):
        cell.load_state_dict({name: getattr(theirs, f"{name}_l{layer}") for name in cell.state_dict()})
    x = torch.randn(5, 3, 2, 8)
    assert_close(core(x, History())[0].flatten(1, 2), theirs(x.flatten(1, 2))[0])


def test_moments_count_only_marked_rows():
    moments = RunningMeanStd(2)
    moments.update(torch.tensor([[1.0, 10.0], [99.0, 99.0]]), torch.tensor([[True], [False]]))
    moments.update(torch.tensor([[3.0, 30.0]]), torch.tensor([[True]]))
    assert moments.standardise(torch.tensor([4.0, 0.0])).tolist() == [2.0, -2.0]
    assert moments.restore(torch.tensor([2.0, -2.0])).tolist() == [4.0, 0.0]
