"""From one observation space to a feature vector. Observations arrive as leaves with any leading axes."""

import math
from collections.abc import Sequence
from typing import TypeAlias

import numpy as np
import torch
from gymnasium import Space, spaces
from torch import Tensor, nn
from torch.nn import functional

from marl_runtime.capture import is_unwatched
from marl_runtime.envs.entities import EntityTable
from marl_runtime.envs.trees import leaf_spaces, nest
from marl_runtime.errors import UsageError
from marl_runtime.networks.kernels.fallback import is_plain_cpu
from marl_runtime.networks.kernels.pooling import average_blocks
from marl_runtime.networks.layers import Dense, concatenate, initialise
from marl_runtime.networks.plugging import TRIAL_BATCH, build_part
from marl_runtime.networks.registry import declared_settings
from marl_runtime.networks.running_mean_std import RunningMeanStd
from marl_runtime.networks.set_encoders import is_set_encoder
from marl_runtime.networks.settings import NetworkSettings
from marl_runtime.references.loading import load_reference

Leaves: TypeAlias = Sequence[Tensor]
"""One tensor for each leaf of a space, in the order of `leaf_spaces`."""

_OUTLIER = 10.0
_MIN_IMAGE_SIDE = 7
_MAX_MAP_SIDE = 32
_MAX_CONVOLVED_SIDE = 96
_MOST_TRACKED_PIXELS = 500_000
_MAX_FLATTENED_SIDE = 6
_IMAGE_FEATURES = 128
_MOST_UNTRIMMED_ROWS = 16


def shape_of(space: Space) -> tuple[int, ...]:
    assert space.shape is not None
    return space.shape


def _flatten(x: Tensor, shape: tuple[int, ...]) -> Tensor:
    return x.flatten(-len(shape)) if shape else x.unsqueeze(-1)


def exact_dtype(space: Space) -> torch.dtype:
    """The float type that holds a Box's numbers. In a narrower one, an offset could erase their changes."""
    return torch.float32 if np.can_cast(np.dtype(space.dtype), np.float32) else torch.float64


class _Standardised(nn.Module):
    """A leaf's encoder whose numbers may be standardised by running statistics."""

    def __init__(self, space: Space, columns: int, normalize: bool) -> None:
        super().__init__()
        self.shape, self.dtype = shape_of(space), exact_dtype(space) if normalize else torch.float32
        self.moments = RunningMeanStd(columns, self.dtype) if normalize else None

    def standardise(self, x: Tensor, repeats: int = 1) -> Tensor:
        assert self.moments is not None
        return self.moments.standardise(x, repeats).clamp(-_OUTLIER, _OUTLIER).float()

    def track(self, x: Tensor, valid: Tensor) -> None:
        assert self.moments is not None
        self.moments.update(_flatten(x, self.shape), valid.unsqueeze(-1))


class _Vector(_Standardised):
    def __init__(self, space: Space, normalize: bool) -> None:
        self.width = math.prod(shape_of(space))
        super().__init__(space, self.width, normalize)

    def forward(self, x: Tensor) -> Tensor:
        x = _flatten(x, self.shape).to(self.dtype)
        return x if self.moments is None else self.standardise(x)


class _OneHot(nn.Module):
    owners: Tensor
    values: Tensor

    def __init__(self, space: spaces.Discrete | spaces.MultiDiscrete) -> None:
        super().__init__()
        self.shape = shape_of(space)
        sizes = np.ravel(space.n if isinstance(space, spaces.Discrete) else space.nvec).tolist()
        starts = np.ravel(space.start).tolist()
        values = [torch.arange(start, start + size) for start, size in zip(starts, sizes, strict=True)]
        self.register_buffer("owners", torch.repeat_interleave(torch.tensor(sizes)), persistent=False)
        self.register_buffer("values", torch.cat(values), persistent=False)
        self.width = sum(sizes)

    def forward(self, x: Tensor) -> Tensor:
        return (_flatten(x, self.shape).index_select(-1, self.owners) == self.values).float()


def _image_axes(space: Space) -> tuple[int, int] | None:
    """Which axes are height and width, if the space is an image. All the others count as channels."""
    shape = shape_of(space)
    if not isinstance(space, spaces.Box) or len(shape) < 2:
        return None
    if len(shape) == 2:
        return (0, 1) if space.dtype == np.uint8 and min(shape) >= _MIN_IMAGE_SIDE else None
    last = len(shape) - 1
    for axes in ((last - 2, last - 1), (last - 1, last)):
        if min(shape[axis] for axis in axes) >= _MIN_IMAGE_SIDE:
            return axes
    return None


def shrink(images: Tensor, pooling: list[int], dtype: torch.dtype = torch.float32) -> Tensor:
    """(n, channels, height, width) as floats, averaged over blocks."""
    if max(pooling) == 1:
        return images.to(dtype)
    if is_plain_cpu(images) and images.dtype is torch.uint8:
        pixels = images.movedim(1, -1).contiguous().numpy()
        return torch.from_numpy(average_blocks(pixels, *pooling)).movedim(-1, 1)
    return functional.avg_pool2d(images.to(dtype), pooling)


class _Image(_Standardised):
    """Averages a large image down, then halves it with 3x3 convolutions until it is small.

    One with a short side may be a table or a map of features, so its cells are standardised apart. Any other
    is standardised by channel. Without `normalize`, either is divided by its declared bounds.
    """

    def __init__(self, space: spaces.Box, axes: tuple[int, int], init: str, normalize: bool) -> None:
        sides = [space.shape[axis] for axis in axes]
        channels = math.prod(space.shape) // math.prod(sides)
        self.by_cell = min(sides) <= _MAX_MAP_SIDE
        super().__init__(space, math.prod(space.shape) if self.by_cell else channels, normalize)
        self.axes = [axis + 1 for axis in axes]
        largest = float(max(np.abs(space.high).max(), np.abs(space.low.astype(float)).max()))
        self.scale = 1 / largest if 0 < largest < np.finfo(np.float32).max else 1.0
        self.pooling = [math.ceil(side / _MAX_CONVOLVED_SIDE) for side in sides]
        sides = [side // pool for side, pool in zip(sides, self.pooling, strict=True)]
        self.layers = nn.Sequential()
        while max(sides) > _MAX_FLATTENED_SIDE:
            convolution = nn.Conv2d(channels, 32 if self.layers else 16, 3, stride=2, padding=1)
            initialise(convolution.weight, init, math.sqrt(2))
            self.layers.extend([convolution, nn.ReLU(inplace=True)])
            channels, sides = convolution.out_channels, [math.ceil(side / 2) for side in sides]
        self.width = min(_IMAGE_FEATURES, math.prod(space.shape))
        dense = Dense(channels * math.prod(sides), self.width, init, math.sqrt(2), "relu")
        self.layers.extend([nn.Flatten(), dense])

    def forward(self, x: Tensor) -> Tensor:
        if self.moments is None:
            images = self._planes(x) * self.scale
        elif self.by_cell:
            images = self._planes(self.standardise(_flatten(x, self.shape).to(self.dtype))).float()
        else:
            # By whole lines: torch does not vectorise along an axis of three channels.
            pixels = self._planes(x).movedim(1, -1)
            images = self.standardise(pixels.flatten(-2), pixels.shape[-2]).view(pixels.shape).movedim(-1, 1)
        return self.layers(images).view(*x.shape[: -len(self.shape)], self.width)

    def track(self, x: Tensor, valid: Tensor) -> None:
        """Sums are taken in float64, so maps are read in blocks, and of many pictures only a sample."""
        valid, x = valid.expand(x.shape[: -len(self.shape)]).flatten(), x.reshape(-1, *self.shape)
        if self.by_cell:
            block = _MOST_TRACKED_PIXELS // x[0].numel() + 1
            for part in zip(x.split(block), valid.split(block), strict=True):
                super().track(*part)
            return
        assert self.moments is not None
        (rows,) = valid.nonzero(as_tuple=True)
        wanted = _MOST_TRACKED_PIXELS * math.prod(self.pooling) // x[0].numel() + 1
        if len(rows):
            pixels = self._planes(x[rows[:: math.ceil(len(rows) / wanted)]]).movedim(1, -1)
            self.moments.update(pixels, valid.new_ones(()))

    def _planes(self, x: Tensor) -> Tensor:
        """(n, channels, height, width), averaged down."""
        images = x.reshape(-1, *self.shape).movedim(self.axes, (-2, -1))
        images = images.flatten(1, -3) if len(self.shape) > 2 else images.unsqueeze(1)
        return shrink(images, self.pooling, self.dtype)


class _Set(_Standardised):
    """A table of entities: what its `SetEncoder` makes of them, and log(1 + their number).

    All rows have the same statistics, so that neither their order nor their number matters.
    """

    def __init__(self, space: EntityTable, settings: NetworkSettings) -> None:
        self.space, features = space, space.shape[-1] - 1
        super().__init__(space, features, bool(settings.normalize_obs))
        self.sizes = _Vector(spaces.Box(0, np.inf, (1,)), bool(settings.normalize_obs))
        trial = torch.zeros(TRIAL_BATCH, 2, features), torch.ones(TRIAL_BATCH, 2, dtype=torch.bool)
        arguments = {"features": features, "settings": settings}
        self.module = build_part(
            "encoder", settings.encoder or "deep_sets", arguments, lambda x: x(*trial), None
        )
        self.width = (self.module(*trial).shape[1] + 1) * math.prod(space.shape[:-2])

    def forward(self, x: Tensor) -> Tensor:
        entities, valid = self._split(x.reshape(-1, *x.shape[-2:]))
        if self.moments is not None:
            entities = self.standardise(entities)
        pooled = self.module(torch.where(valid.unsqueeze(-1), entities, 0.0), valid)
        features = torch.cat([pooled, self.sizes(_log_sizes(valid))], -1)
        return features.view(*x.shape[: -len(self.shape)], self.width)

    def track(self, x: Tensor, valid: Tensor) -> None:
        assert self.moments is not None
        entities, rows = self._split(x)
        valid = valid.reshape(*valid.shape, *[1] * (len(self.shape) - 2))
        self.moments.update(entities, (rows & valid.unsqueeze(-1)).unsqueeze(-1))
        self.sizes.track(_log_sizes(rows), valid)

    def _split(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """The entities' features and validity. Of a long table, only the rows that some set uses."""
        column = self.space.valid_column
        if is_unwatched() and x.shape[-2] > _MOST_UNTRIMMED_ROWS:
            used = self.space.valid(x).flatten(0, -2).any(0)
            used[0] = True  # Even empty sets need a row to pool.
            x = x[..., used, :]
        return torch.cat([x[..., :column], x[..., column + 1 :]], -1).to(self.dtype), self.space.valid(x)


def _log_sizes(valid: Tensor) -> Tensor:
    return (valid.float().sum(-1, keepdim=True) + 1).log()


def _leaf_encoder(space: Space, settings: NetworkSettings) -> _Vector | _OneHot | _Image | _Set:
    if isinstance(space, EntityTable):
        return _Set(space, settings)
    if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        return _OneHot(space)
    if isinstance(space, spaces.Box) and (axes := _image_axes(space)):
        return _Image(space, axes, settings.init, settings.normalize_obs is True)
    return _Vector(space, bool(settings.normalize_obs) and isinstance(space, spaces.Box))


class Encoder(nn.Module):
    """Leaves (..., *shape) to features (..., width)."""

    width: int

    def track(self, obs: Leaves, valid: Tensor) -> None:
        """Add the observations where `valid`, bool (...), to the running statistics."""


class _BuiltInEncoder(Encoder):
    def __init__(self, space: Space, settings: NetworkSettings) -> None:
        super().__init__()
        parts = [_leaf_encoder(leaf, settings) for leaf in leaf_spaces(space)]
        self.parts = nn.ModuleList(parts)
        self.width = sum(part.width for part in parts)

    def forward(self, obs: Leaves) -> Tensor:
        return concatenate([part(leaf) for part, leaf in zip(self.parts, obs, strict=True)])

    def track(self, obs: Leaves, valid: Tensor) -> None:
        for part, leaf in zip(self.parts, obs, strict=True):
            if isinstance(part, _Standardised) and part.moments is not None:
                part.track(leaf, valid)


class _UserEncoder(Encoder):
    """Hands the user's module a batch in the space's own nesting: float32, but int64 for discrete leaves."""

    def __init__(self, space: Space, settings: NetworkSettings) -> None:
        super().__init__()
        self.space, self.leaves = space, leaf_spaces(space)
        make = load_reference(reference := settings.encoder)
        self.module = make(space, settings) if declared_settings(make, reference) else make(space)
        if not isinstance(self.module, nn.Module):
            found = type(self.module).__name__
            raise UsageError(f"Encoder {reference!r} must give a torch.nn.Module, but gave a {found}.")
        with torch.no_grad():
            features = self.module.eval()(self._batch([torch.zeros(2, *shape_of(x)) for x in self.leaves]))
        if not isinstance(features, Tensor) or features.dim() != 2 or len(features) != 2:
            found = str(tuple(features.shape)) if isinstance(features, Tensor) else type(features).__name__
            raise UsageError(
                f"Encoder {reference!r} must map 2 observations to (2, width), but gave {found}."
            )
        self.width = features.shape[1]

    def _batch(self, obs: Leaves) -> object:
        flat = []
        for space, leaf in zip(self.leaves, obs, strict=True):
            discrete = isinstance(space, spaces.Discrete | spaces.MultiDiscrete)
            rows = leaf.reshape(-1, *shape_of(space))
            # A copy, since `x /= 255` in the module would otherwise change the buffer.
            flat.append(rows.to(torch.int64 if discrete else torch.float32, copy=True))
        return nest(self.space, iter(flat))

    def forward(self, obs: Leaves) -> Tensor:
        leading = obs[0].shape[: obs[0].dim() - len(shape_of(self.leaves[0]))]
        return self.module(self._batch(obs)).reshape(*leading, self.width)


def make_encoder(space: Space, settings: NetworkSettings) -> Encoder:
    return (_BuiltInEncoder if is_set_encoder(settings.encoder) else _UserEncoder)(space, settings)
