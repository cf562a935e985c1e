"""QMIX's mixer, which turns N agents' action values, (T, B, N), into the team's, (T, B, 1)."""

from collections.abc import Sequence

from torch import Tensor, nn
from torch.nn import functional

from marl_runtime.networks.encoders import Leaves
from marl_runtime.networks.inputs import Inputs
from marl_runtime.networks.layers import Dense


class MonotonicMixer(nn.Module):
    """A network of one hidden layer, whose non-negative weights are made from the state."""

    def __init__(
        self, inputs: Inputs, agents: int, width: int, hypernet: Sequence[int], init: str, centred: bool
    ) -> None:
        """`centred` says that the inputs are standardised."""
        super().__init__()

        def from_state(outputs: int, hidden: Sequence[int]) -> nn.Sequential:
            layers, size = nn.Sequential(), inputs.width
            for next_size in hidden:
                layers.append(Dense(size, next_size, init, activation="relu"))
                size = next_size
            return layers.append(Dense(size, outputs, init))

        self.inputs = inputs
        self.hidden_weight = from_state(agents * width, hypernet)
        self.hidden_bias = from_state(width, ())
        self.output_weight = from_state(width, hypernet)
        for hypernet_layers in (self.hidden_weight, self.output_weight) if centred else ():
            # The mean state then reads as 0. Weights of 0 there would pass no gradient to the agents.
            nn.init.uniform_(hypernet_layers[-1].get_parameter("bias"), 0, 2 / width**0.5)
        self.output_bias = from_state(1, hypernet or (width,))

    def forward(self, values: Tensor, sources: Sequence[Leaves]) -> Tensor:
        state = self.inputs(sources).squeeze(-2)
        weight = self.hidden_weight(state).abs().unflatten(-1, (values.shape[-1], -1))
        hidden = functional.elu((values.unsqueeze(-1) * weight).sum(-2) + self.hidden_bias(state))
        return (hidden * self.output_weight(state).abs()).sum(-1, keepdim=True) + self.output_bias(state)
