"""Matrix products for kernels: pack the right-hand matrix once, then multiply by it."""

import numpy as np

from marl_runtime.compiled import compiled
from marl_runtime.networks.kernels.tile import (
    LANES,
    NARROW_ROWS,
    WIDE_ROWS,
    WIDE_VECTORS,
    narrow_tile,
    wide_tile,
)

_DEPTH = 128  # Of a panel, at one time: it must stay in the first-level cache.
_CACHE_LINE = 64


@compiled
def _blank_panels(depth: int, columns: int) -> np.ndarray:
    width = LANES if columns <= LANES else LANES * WIDE_VECTORS
    count = (columns + width - 1) // width
    memory = np.empty(count * depth * width + _CACHE_LINE // 4, np.float32)
    first = -np.int64(memory.ctypes.data) % _CACHE_LINE // 4
    panels = memory[first : first + count * depth * width].reshape(count, depth, width)
    if columns % width:
        panels[-1] = 0
    return panels


@compiled
def pack(matrix: np.ndarray) -> np.ndarray:
    """(K, N) as panels of columns, (panels, K, width)."""
    panels = _blank_panels(*matrix.shape)
    width = np.uint64(panels.shape[2])
    for p in range(len(panels)):
        first = np.uint64(p) * width
        for k in range(len(matrix)):
            for j in range(min(width, np.uint64(matrix.shape[1]) - first)):
                panels[p, k, j] = matrix[k, first + j]
    return panels


@compiled
def pack_transposed(matrix: np.ndarray) -> np.ndarray:
    """`pack(matrix.T)`."""
    panels = _blank_panels(matrix.shape[1], len(matrix))
    for n in range(len(matrix)):
        p, j = divmod(np.uint64(n), np.uint64(panels.shape[2]))
        for k in range(matrix.shape[1]):
            panels[p, k, j] = matrix[n, k]
    return panels


@compiled
def multiply(a: np.ndarray, transposed: bool, panels: np.ndarray, start: np.ndarray, c: np.ndarray) -> None:
    """`c = start + (a.T if transposed else a) @ panels`. `start` is one row, or is `c` itself."""
    height, columns = c.shape
    count, depth, width = panels.shape
    a_row, a_column = (a.strides[1], a.strides[0]) if transposed else a.strides
    c_row, rows = c.strides[0], NARROW_ROWS if width == LANES else WIDE_ROWS
    for p in range(count):
        for k in range(0, depth, _DEPTH):
            source = np.int64(c.ctypes.data if k else start.ctypes.data) + 4 * p * width
            source_row = c_row if k or len(start) > 1 else 0
            panel = np.int64(panels.ctypes.data) + 4 * (p * depth + k) * width
            for i in range(0, height, rows):
                left = np.int64(a.ctypes.data) + i * a_row + k * a_column, a_row, a_column
                first = source + i * source_row, source_row
                result = np.int64(c.ctypes.data) + i * c_row + 4 * p * width, c_row
                sizes = min(_DEPTH, depth - k), height - i, columns - p * width
                arguments = (*left, panel, *first, *result, *sizes)
                if width == LANES:
                    narrow_tile(*arguments)
                else:
                    wide_tile(*arguments)


@compiled
def add_gradients(x: np.ndarray, d_output: np.ndarray, d_weight: np.ndarray, d_bias: np.ndarray) -> None:
    """Add some rows' share to the gradients of `x @ weight.T + bias`. `d_weight` has its long side last."""
    if x.shape[1] < d_output.shape[1]:
        multiply(x, np.bool_(True), pack(d_output), d_weight, d_weight)
    else:
        multiply(d_output, np.bool_(True), pack(x), d_weight, d_weight)
    for i in range(len(d_output)):
        for j in range(len(d_bias)):
            d_bias[j] += d_output[i, j]
