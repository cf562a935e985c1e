"""What a network reads: one row for each agent of a group, or one row for the whole env."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from gymnasium import Space
from torch import Tensor, nn

from marl_runtime.envs.entities import has_sets
from marl_runtime.networks.encoders import Encoder, Leaves, make_encoder
from marl_runtime.networks.layers import concatenate
from marl_runtime.networks.registry import network_settings
from marl_runtime.networks.settings import NetworkSettings

_MOST_ONE_HOT_IDS = 32


class Source(NamedTuple):
    """A agents that observe the same space. An env's state is a source of one."""

    space: Space
    agents: int
    encoder: str = ""
    """The name or the reference of the encoder for this space, if it is not the default one."""
    settings: NetworkSettings | None = None
    """Those of the policy that names the encoder. They hold any that the encoder declares."""


def id_codes(agents: int, setting: bool | str) -> Tensor:
    """(agents, width). One-hot ids would make the cost of a crowd grow with the square of its size."""
    if not setting or (setting == "auto" and agents == 1):
        return torch.zeros(agents, 0)
    if setting is True or agents <= _MOST_ONE_HOT_IDS:
        return torch.eye(agents)
    digits = torch.arange(agents)[:, None] >> torch.arange((agents - 1).bit_length()) & 1
    return digits - 0.5


def _encoder_of(source: Source, settings: NetworkSettings) -> Encoder:
    own = {"encoder": source.encoder}
    if source.encoder and source.settings is not None:
        return make_encoder(source.space, network_settings(dict(source.settings) | dict(settings) | own))
    return make_encoder(source.space, settings.model_copy(update=own))


class Inputs(nn.Module):
    """Leaves (T, B, A, *shape) of each source to (T, B, rows, width)."""

    id_codes: Tensor

    def __init__(
        self, sources: Sequence[Source], settings: NetworkSettings, central: bool = False, own: int | None = 0
    ) -> None:
        """There is a row for each agent of source `own`, or one row if that is None. A `central` row
        begins with all agents of all sources.
        """
        super().__init__()
        self.central, self._own = central, own
        self.rows = 1 if own is None else sources[own].agents
        self._encoders = [_encoder_of(source, settings) for source in sources]
        self.encoders = nn.ModuleList(self._encoders)
        self.input_norm = settings.input_norm
        # Sets are for teams of any size, and an id would tie the policy to this one.
        is_told = own is not None and not (settings.agent_id == "auto" and has_sets(sources[own].space))
        codes = id_codes(self.rows, is_told and settings.agent_id)
        self.register_buffer("id_codes", codes, persistent=False)
        self.ids = codes.shape[1]
        """How many of the last columns say which agent a row is."""
        self.shapes = [(source.agents, x.width) for source, x in zip(sources, self._encoders, strict=True)]
        """The number of agents and the encoded width of each source."""
        self.width = sum(count * width for count, width in self.shapes) * central
        self.width += (0 if own is None else self.shapes[own][1]) + 2 * self.input_norm + self.ids

    def forward(self, sources: Sequence[Leaves], slots: Tensor | None = None) -> Tensor:
        """`slots`, (A,) or (B, A), says which of the group's agents these are, if not all in order."""
        parts = [encoder(obs) for encoder, obs in zip(self._encoders, sources, strict=True)]
        x = concatenate([part.flatten(-2) for part in parts]).unsqueeze(-2) if self.central else parts[0]
        if self.central and self._own is not None:
            x = torch.cat([x.expand(*x.shape[:-2], self.rows, -1), parts[self._own]], -1)
        if self.input_norm:
            normed, mean, inverse_std = torch.native_layer_norm(x, x.shape[-1:], None, None, 1e-5)
            x = torch.cat([normed, mean.detach(), inverse_std.detach().reciprocal()], -1)
        if self.ids:
            ids = self.id_codes
            x = torch.cat([x, (ids if slots is None else ids[slots]).expand(*x.shape[:-1], -1)], -1)
        return x

    def track(self, sources: Sequence[Leaves], valid: Sequence[Tensor]) -> None:
        """Update the observation statistics with each source's rows where `valid`, bool (..., A or 1)."""
        for encoder, obs, rows in zip(self._encoders, sources, valid, strict=True):
            encoder.track(obs, rows)
