"""QMIX with another mixer: a weighted sum of the agents' values, whose weights follow the state.

marl train mpe/simple_spread --algo qmix --set mixer=scenarios/custom_mixer.py:WeightedSum
"""

from torch import nn

from marl_runtime import extend


class WeightedSum(nn.Module):
    class Settings(extend.Settings):
        temperature: float = 1.0
        """Higher values keep the weights nearer to equal."""

    def __init__(self, agents, inputs, settings):
        super().__init__()
        self.temperature = settings.temperature
        self.from_state = nn.Sequential(nn.Linear(inputs, 64), nn.ReLU(), nn.Linear(64, agents + 1))

    def forward(self, values, state, alive):
        made = self.from_state(state)
        scores, bias = made[:, :-1] / self.temperature, made[:, -1]
        weights = scores.masked_fill(~alive, -1e9).softmax(-1) * alive.sum(-1, keepdim=True)
        return (weights * values).sum(-1) + bias
