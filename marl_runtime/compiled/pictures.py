"""Draws grid worlds, with NumPy alone."""

from typing import TypeAlias

import numpy as np

Rgb: TypeAlias = tuple[int, int, int]
"""Red, green and blue, each from 0 to 255."""

_LONGEST_SIDE, _LARGEST_CELL, _SMALLEST_CELL = 800, 48, 4
# Each digit is five rows of three dots, and each character here is one row's bits.
_DIGITS = ("75557", "26227", "71747", "71717", "55711", "74717", "74757", "71111", "75757", "75717")


class GridPicture:
    """White cells with lines between. Sizes are fractions of a cell, and `pixels` is the result."""

    def __init__(self, rows: int, columns: int) -> None:
        self._side = side = min(max(_LONGEST_SIDE // max(rows, columns), _SMALLEST_CELL), _LARGEST_CELL)
        self.pixels = np.full((rows * side + 1, columns * side + 1, 3), 255, np.uint8)
        self.pixels[::side] = self.pixels[:, ::side] = 200
        self._down, self._across = (np.indices((side - 1, side - 1)) + 1) / side - 0.5

    def square(self, row: int, column: int, color: Rgb, size: float = 1.0) -> None:
        self._cell(row, column)[np.maximum(abs(self._down), abs(self._across)) <= size / 2] = color

    def disc(
        self, row: int, column: int, color: Rgb, size: float = 0.8, shift: tuple[float, float] = (0.0, 0.0)
    ) -> None:
        """`shift` moves it down and to the right."""
        self._cell(row, column)[np.hypot(self._down - shift[0], self._across - shift[1]) <= size / 2] = color

    def number(self, row: int, column: int, value: int, color: Rgb = (255, 255, 255)) -> None:
        """A whole number of 0 or more. It is left out where the cells are too small for it."""
        glyphs = [
            [[int(bits) >> x & 1 for x in (2, 1, 0, 3)] for bits in _DIGITS[int(d)]] for d in str(value)
        ]
        dots, cell = np.hstack(glyphs)[:, :-1].astype(bool), self._cell(row, column)
        scale = int(0.6 * len(cell)) // max(dots.shape)
        dots = dots.repeat(scale, axis=0).repeat(scale, axis=1)
        top, left = ((len(cell) - length) // 2 for length in dots.shape)
        cell[top : top + dots.shape[0], left : left + dots.shape[1]][dots] = color

    def _cell(self, row: int, column: int) -> np.ndarray:
        top, left = int(row) * self._side, int(column) * self._side
        return self.pixels[top + 1 : top + self._side, left + 1 : left + self._side]
