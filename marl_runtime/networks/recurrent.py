"""The recurrent core. Its hidden state is passed in and out, and has width 0 in a feed-forward core."""

import math
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from marl_runtime.networks.kernels.fallback import is_plain_cpu, is_unaltered, suits_kernels
from marl_runtime.networks.kernels.gru import unroll_gru
from marl_runtime.networks.layers import LayerNorm, concatenate, initialise
from marl_runtime.networks.settings import NetworkSettings

_GATE_GAIN = 8.0
_PRODUCT_GAIN = 3.0
_MOST_KERNEL_WEIGHTS = 2**20


class History(NamedTuple):
    """How a run of steps hangs together. B is the batch, A the agents and S the hidden state's width."""

    hidden_state: Tensor | None = None
    """(B, A, S) before the first step; zeros if None."""
    keep: Tensor | None = None
    """Bool (T, B, A): false where the hidden state is cleared before the step."""
    advance: Tensor | None = None
    """Bool (T, B, A): false where the step leaves the hidden state as it was."""


def unroll_cell(cell: nn.RNNCellBase, x: Tensor, history: History) -> Tensor:
    """The hidden state after each step of `x`, (T, rows, S), by torch's cell. An LSTM's is h beside c."""
    hidden_state, keep, advance = history
    assert hidden_state is not None
    hidden_states = []
    for t in range(x.shape[0]):
        if keep is not None:
            hidden_state = hidden_state * keep[t, :, None]
        if isinstance(cell, nn.LSTMCell):
            moved = torch.cat(cell(x[t], hidden_state.chunk(2, -1)), -1)
        else:
            moved = cell(x[t], hidden_state)
        hidden_state = moved if advance is None else torch.where(advance[t, :, None], moved, hidden_state)
        hidden_states.append(hidden_state)
    return torch.stack(hidden_states)


def _fit_the_kernel(cell: nn.GRUCell, x: Tensor, history: History) -> bool:
    """Kernels check no bounds, so other shapes are left for torch to broadcast or refuse."""
    state: Any = history.hidden_state
    weights = cell.weight_ih, cell.weight_hh, cell.bias_ih, cell.bias_hh
    if not (suits_kernels(x, state, *weights) and is_unaltered(cell, nn.GRUCell) and x.dim() == 3):
        return False
    steps, rows, width = x.shape
    masks = [mask for mask in (history.keep, history.advance) if mask is not None]
    return (
        [each.shape for each in weights] == [(3 * width, width)] * 2 + [(3 * width,)] * 2
        and state.shape == (rows, width)
        and all(is_plain_cpu(m) and m.dtype is torch.bool and m.shape == (steps, rows) for m in masks)
        and 3 * width * width <= _MOST_KERNEL_WEIGHTS
    )


def unroll_layer(cell: nn.RNNCellBase, x: Tensor, history: History) -> Tensor:
    """`unroll_cell`, by the fastest route."""
    if isinstance(cell, nn.GRUCell) and _fit_the_kernel(cell, x, history):
        return unroll_gru(cell, x, *history)
    return unroll_cell(cell, x, history)


@torch.no_grad()
def _stagger_time_scales(cell: Any, width: int, horizon: int) -> None:
    """Chrono initialisation (Tallec and Ollivier 2018), with time scales spaced evenly in their logarithm.

    With zero biases a unit halves its state at each step, and no gradient reaches back more than about ten.
    A slow unit takes in little at a step, so its gate is also made sensitive: a rare input then opens it.
    """
    gates = cell.bias_hh.view(-1, width)
    gates[1] = torch.linspace(0, math.log(horizon), width)  # A GRU's update gate; an LSTM's forget gate.
    weights = cell.weight_ih.view(-1, width, width)
    weights[1] *= _GATE_GAIN
    if isinstance(cell, nn.LSTMCell):
        gates[0], weights[0] = -gates[1], -weights[1]


class Core(nn.Module):
    def __init__(self, settings: NetworkSettings) -> None:
        super().__init__()
        width = settings.hidden[-1]
        layers = settings.rnn_layers if settings.recurrent else 0
        cell_type = nn.LSTMCell if settings.rnn == "lstm" else nn.GRUCell
        self.cells = nn.ModuleList(cell_type(width, width) for _ in range(layers))
        for name, parameter in self.cells.named_parameters():
            if "weight" in name:
                initialise(parameter, settings.init, 1.0)
            else:
                nn.init.zeros_(parameter)
        for cell in self.cells if settings.rnn_horizon else ():
            _stagger_time_scales(cell, width, settings.rnn_horizon)
        self.norm = LayerNorm(width) if layers and settings.layer_norm else None
        self.skip = settings.rnn_skip
        self.layer_width = width * (2 if settings.rnn == "lstm" else 1)
        self.hidden_state_width = layers * self.layer_width

    def forward(self, x: Tensor, history: History) -> tuple[Tensor, Tensor]:
        """From (T, B, A, H): features of the same shape, and each step's hidden state, (T, B, A, S)."""
        if not self.hidden_state_width:
            return x, x.new_empty((*x.shape[:-1], 0))
        steps, batch, agents, width = x.shape
        hidden_state = (
            x.new_zeros(batch, agents, self.hidden_state_width)
            if history.hidden_state is None
            else history.hidden_state
        )
        keep, advance = (None if mask is None else mask.flatten(1) for mask in history[1:])
        features, hidden_states, hidden_state = x.flatten(1, 2), [], hidden_state.flatten(0, 1)
        starts = (
            [hidden_state]
            if self.hidden_state_width == self.layer_width
            else hidden_state.split(self.layer_width, -1)
        )
        for cell, start in zip(self.cells, starts, strict=True):
            assert isinstance(cell, nn.RNNCellBase)
            after = unroll_layer(cell, features, History(start, keep, advance))
            features = after if self.layer_width == width else after[..., :width]
            hidden_states.append(after)
        features = features.reshape(x.shape)
        if self.skip == "gated":
            features = torch.addcmul(features + x, features, x, value=_PRODUCT_GAIN)
        elif self.skip:
            features = features + x
        if self.norm is not None:
            features = self.norm(features)
        return features, concatenate(hidden_states).view(steps, batch, agents, self.hidden_state_width)
