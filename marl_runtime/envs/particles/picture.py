"""Draws one world with NumPy alone, so that no screen is needed."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

_SIDE = 700
_FILLED = 0.9
"""The share of the picture that the entities' centres span."""
_OPACITY = 0.8
_CELL = 18
"""The side of one word's square, in pixels."""
_GREY = (0.5, 0.5, 0.5)


def draw_world(world: Any) -> np.ndarray:
    """A `World` of marlbenchmark's or OpenAI's, as uint8 (700, 700, 3)."""
    entities = [*world.agents, *world.landmarks]
    pos = np.array([complex(*entity.state.p_pos[:2]) for entity in entities])
    given = (getattr(entity, "color", None) for entity in entities)
    colors = np.array([_GREY if color is None else color[:3] for color in given], np.float64)
    messages = {
        index: np.asarray(agent.state.c)
        for index, agent in enumerate(world.agents)
        if not getattr(agent, "silent", True)
    }
    return draw_entities(pos, [getattr(entity, "size", 0.05) for entity in entities], colors, messages, True)


def draw_entities(
    pos: np.ndarray,
    sizes: Sequence[float],
    colors: np.ndarray,
    messages: Mapping[int, np.ndarray],
    rescale: bool,
) -> np.ndarray:
    """Agents, then landmarks, at complex `pos`. With `rescale` they shrink as the view widens."""
    shown = np.flatnonzero(np.isfinite(colors).all(axis=1) & np.isfinite(pos))
    colors = 255 * colors.clip(0, 1)
    extent = np.abs(pos[shown].view(np.float64)).max(initial=1.0)
    scale = _FILLED * _SIDE / 2 / extent
    picture = np.full((_SIDE, _SIDE, 3), 255, np.uint8)
    # Landmarks first, so that a large one does not hide an agent.
    for entity in shown[::-1]:
        radius = sizes[entity] * scale * (1.0 if rescale else extent)
        _draw_disc(
            picture, complex(_SIDE, _SIDE) / 2 + scale * pos[entity].conjugate(), radius, colors[entity]
        )
    speakers = [index for index in messages if index in shown]
    for line, agent in enumerate(speakers[: _SIDE // _CELL - 1]):
        _draw_message(picture, line, colors[agent], messages[agent])
    return picture


def _draw_disc(picture: np.ndarray, centre: complex, radius: float, color: np.ndarray) -> None:
    top, bottom, left, right = (
        int(np.clip(middle + side * (radius + 2), 0, _SIDE))
        for middle in (centre.imag, centre.real)
        for side in (-1, 1)
    )
    rows, columns = np.ogrid[top:bottom, left:right]
    inside = radius - np.hypot(rows + 0.5 - centre.imag, columns + 0.5 - centre.real)[..., None]
    cover = _OPACITY * (inside + 0.5).clip(0, 1)
    outline = (1 - np.abs(inside)).clip(0, 1)
    patch = picture[top:bottom, left:right]
    patch[...] = ((patch * (1 - cover) + color * cover) * (1 - outline)).round()


def _draw_message(picture: np.ndarray, line: int, color: np.ndarray, words: np.ndarray) -> None:
    """A row of squares: the speaker's color, then one a word, darker the louder it is said."""
    top = _SIDE - (line + 1) * _CELL
    for place, shade in enumerate([color, *(230 * (1 - words.clip(0, 1)))]):
        picture[top : top + _CELL - 3, place * _CELL + 3 : (place + 1) * _CELL] = shade
