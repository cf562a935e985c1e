"""Two critics: a residual network over the usual input, and torch's own transformer over the agents.

marl train mpe/simple_spread --set critic=scenarios/custom_critic.py:Residual --set residual_blocks=3
marl train mpe/simple_spread --set critic=scenarios/custom_critic.py:SelfAttention
"""

from torch import nn

from marl_runtime import extend


class Residual(nn.Module):
    class Settings(extend.Settings):
        residual_blocks: int = 2

    def __init__(self, inputs, outputs, settings):
        super().__init__()
        width = settings.hidden[-1]
        self.first, self.last = nn.Linear(inputs, width), nn.Linear(width, outputs)
        self.blocks = nn.ModuleList(
            nn.Sequential(nn.LayerNorm(width), nn.Linear(width, width), nn.ReLU())
            for _ in range(settings.residual_blocks)
        )

    def forward(self, x):
        x = self.first(x)
        for block in self.blocks:
            x = x + block(x)
        return self.last(x)


class SelfAttention(extend.TeamModel):
    def __init__(self, agents, width, settings):
        super().__init__()
        self.layer = nn.TransformerEncoderLayer(width, 1, width, dropout=0.0, batch_first=True)

    def forward(self, features, team):
        return self.layer(features, src_mask=~team.links)
