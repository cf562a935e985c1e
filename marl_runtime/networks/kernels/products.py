"""Matrix products for kernels. The right-hand matrix is read in panels of columns.

It is given as its memory, the stride of its rows and that of its panels, both in bytes.
"""

import numpy as np
from torch import Tensor

from marl_runtime.compiled import compiled
from marl_runtime.networks.kernels.tile import (
    BLOCK,
    LANES,
    NARROW_ROWS,
    WIDE_ROWS,
    WIDE_VECTORS,
    narrow_tile,
    transpose_block,
    wide_tile,
)

Panels = tuple[np.ndarray, int, int]

_PANEL = LANES * WIDE_VECTORS
_DEPTH = 128  # Of a panel, at one time: it must stay in the first-level cache.
_WIDEST_UNPACKED = 128  # Rows that lie further apart compete for the same lines of that cache.
_CACHE_LINE = 64
_LEAST_PRODUCTS_PER_PART, _MOST_PARTS = 3_000_000, 8


def count_parts(rows: int, least_rows: int, products: int) -> int:
    """Into how many runs of rows to cut a layer, so that threads can share it. Only sizes decide."""
    most = min(rows // least_rows, products // _LEAST_PRODUCTS_PER_PART, _MOST_PARTS)
    return 1 << max(most, 1).bit_length() - 1


def summed_parts(gradients: Tensor) -> Tensor:
    return gradients[0] if len(gradients) == 1 else gradients.sum(0)


@compiled
def rows_of_part(rows: int, part: int, parts: int) -> tuple[int, int]:
    tiles = (rows + WIDE_ROWS - 1) // WIDE_ROWS
    return tiles * part // parts * WIDE_ROWS, min(tiles * (part + 1) // parts * WIDE_ROWS, rows)


@compiled
def aligned(size: int) -> np.ndarray:
    memory = np.empty(size + _CACHE_LINE // 4, np.float32)
    first = -np.int64(memory.ctypes.data) % _CACHE_LINE // 4
    return memory[first : first + size]


@compiled
def pack(matrix: np.ndarray, transposed: bool) -> Panels:
    """A copy of `matrix`, or of its transpose, with one panel after another."""
    depth, columns = (matrix.shape[1], matrix.shape[0]) if transposed else matrix.shape
    count = (columns + _PANEL - 1) // _PANEL
    memory = aligned(count * depth * _PANEL)
    panels, stride = memory.reshape(count, depth, _PANEL), matrix.strides[0]
    if columns % LANES:
        panels[-1] = 0
    for p in range(count):
        panel, first, width = panels[p], p * _PANEL, min(_PANEL, columns - p * _PANEL)
        if not transposed:
            for k in range(depth):
                row = matrix[k, first:]
                for j in range(width):
                    panel[k, j] = row[j]
            continue
        for j in range(0, width - BLOCK + 1, BLOCK):
            for k in range(0, depth - BLOCK + 1, BLOCK):
                source = np.int64(matrix.ctypes.data) + (first + j) * stride + 4 * k
                transpose_block(
                    source, stride, np.int64(panel.ctypes.data) + 4 * (k * _PANEL + j), 4 * _PANEL
                )
        for j in range(width):
            for k in range(depth - depth % BLOCK if j < width - width % BLOCK else 0, depth):
                panel[k, j] = matrix[first + j, k]
    return memory, 4 * _PANEL, 4 * _PANEL * depth


@compiled
def multiply(a: np.ndarray, transposed: bool, b: Panels, start: np.ndarray, c: np.ndarray) -> None:
    """`c = start + (a.T if transposed else a) @ b`. `start` is one row, or is `c` itself."""
    (height, columns), (memory, b_row, b_panel) = c.shape, b
    depth, c_row = a.shape[0] if transposed else a.shape[1], c.strides[0]
    a_row, a_column = (a.strides[1], a.strides[0]) if transposed else a.strides
    j = 0
    while j < columns:
        is_wide = j + _PANEL <= columns
        for k in range(0, depth, _DEPTH):
            source = np.int64(c.ctypes.data if k else start.ctypes.data) + 4 * j
            source_row = c_row if k or len(start) > 1 else 0
            right = np.int64(memory.ctypes.data) + j // _PANEL * b_panel + j % _PANEL * 4 + k * b_row, b_row
            for i in range(0, height, WIDE_ROWS if is_wide else NARROW_ROWS):
                left = np.int64(a.ctypes.data) + i * a_row + k * a_column, a_row, a_column
                first = source + i * source_row, source_row
                result = np.int64(c.ctypes.data) + i * c_row + 4 * j, c_row
                arguments = (*left, *right, *first, *result, min(_DEPTH, depth - k), height - i, columns - j)
                if is_wide:
                    wide_tile(*arguments)
                else:
                    narrow_tile(*arguments)
        j += _PANEL if is_wide else LANES


@compiled
def add_outer_products(left: np.ndarray, right: np.ndarray, total: np.ndarray) -> None:
    """`total += left.T @ right`."""
    if right.shape[1] % LANES or right.shape[1] > _WIDEST_UNPACKED:
        panels = pack(right, np.bool_(False))
    else:
        panels = right.reshape(-1), right.strides[0], 4 * _PANEL
    multiply(left, np.bool_(True), panels, total, total)


@compiled
def add_rows(rows: np.ndarray, total: np.ndarray) -> None:
    for i in range(0, len(rows) - 3, 4):
        for j in range(len(total)):
            total[j] += (rows[i, j] + rows[i + 1, j]) + (rows[i + 2, j] + rows[i + 3, j])
    for i in range(len(rows) - len(rows) % 4, len(rows)):
        for j in range(len(total)):
            total[j] += rows[i, j]
