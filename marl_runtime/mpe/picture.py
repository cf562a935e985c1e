"""Draws one world with NumPy alone, so that no screen is needed."""

import numpy as np

from marl_runtime.mpe.scenario import Scenario

_SIDE = 700
_FILLED = 0.9
"""The share of the picture that the entities' centres span."""
_OPACITY = 0.8
_CELL = 18
"""The side of one word's square, in pixels."""


def draw(scenario: Scenario, pos: np.ndarray, message: np.ndarray, memory: np.ndarray) -> np.ndarray:
    """Uint8 (700, 700, 3). An entity whose color `paint` sets to NaN is left out."""
    colors = np.array([entity.color for entity in scenario.entities], np.float64)
    if scenario.paint is not None:
        scenario.paint(memory.copy(), colors)
    shown = np.flatnonzero(np.isfinite(colors).all(axis=1) & np.isfinite(pos))
    colors = 255 * colors.clip(0, 1)
    extent = np.abs(pos[shown].view(np.float64)).max(initial=1.0)
    scale = _FILLED * _SIDE / 2 / extent
    picture = np.full((_SIDE, _SIDE, 3), 255, np.uint8)
    entities = scenario.entities
    # Landmarks first, so that a large one does not hide an agent.
    for entity in shown[::-1]:
        radius = entities[entity].size * scale * (1.0 if scenario.dynamic_rescaling else extent)
        _draw_disc(
            picture, complex(_SIDE, _SIDE) / 2 + scale * pos[entity].conjugate(), radius, colors[entity]
        )
    speakers = [index for index, agent in enumerate(scenario.agents) if agent.speaks and index in shown]
    for line, agent in enumerate(speakers[: _SIDE // _CELL - 1]):
        _draw_message(picture, line, colors[agent], message[agent])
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
