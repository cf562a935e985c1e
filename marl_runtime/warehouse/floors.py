"""The floor of a warehouse: where its racks, highways and goals are."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from marl_runtime.envs.validation import check_whole_number
from marl_runtime.envs.values import describe
from marl_runtime.errors import UsageError

_MOST = 50


@dataclass(frozen=True)
class Floor:
    highway: np.ndarray
    """Bool (rows, columns). Every other cell is a shelf's place, and a goal is on a highway."""
    is_goal: np.ndarray

    def neighbours(self) -> np.ndarray:
        """(cells, 4): the cell above, below, left and right of each; at a wall, the cell itself."""
        cells = np.pad(np.arange(self.highway.size).reshape(self.highway.shape), 1, mode="edge")
        sides = cells[:-2, 1:-1], cells[2:, 1:-1], cells[1:-1, :-2], cells[1:-1, 2:]
        return np.stack(sides, axis=-1).reshape(-1, 4)

    def hashes(self) -> np.ndarray:
        """Python's hash of each cell's (x, y)."""
        return np.array([hash((x, y)) for y, x in np.ndindex(self.highway.shape)], np.int64).view(np.uint64)


def regular_floor(shelf_rows: int, shelf_columns: int, column_height: int) -> Floor:
    """Racks two cells wide. The lowest in the middle is left out, for queuing at the two goals below it."""
    check_whole_number("shelf_rows", shelf_rows, 1, _MOST)
    check_whole_number("column_height", column_height, 1, _MOST)
    if check_whole_number("shelf_columns", shelf_columns, 1, _MOST) % 2 == 0:
        raise UsageError(f"shelf_columns must be odd, found {shelf_columns}.")
    rows, columns = (column_height + 1) * shelf_rows + 2, 3 * shelf_columns + 1
    y, x = np.indices((rows, columns))
    in_middle, is_last = (x == columns // 2 - 1) | (x == columns // 2), y == rows - 1
    is_aisle = (x % 3 == 0) | (y % (column_height + 1) == 0)
    return Floor(is_aisle | is_last | (in_middle & (y >= rows - column_height - 2)), in_middle & is_last)


def drawn_floor(layout: Any) -> Floor:
    """From lines of x for a shelf, g for a goal, and a dot for a highway."""
    lines = layout.strip().replace(" ", "").lower().splitlines() if isinstance(layout, str) else []
    signs = set("".join(lines))
    if len(set(map(len, lines))) != 1 or not {"g"} <= signs <= set("gx."):
        raise UsageError(
            "layout must be lines of one length, with x for a shelf, g for a goal and . for a highway, and "
            f"at least one goal; found {describe(layout)}."
        )
    cells = np.array([list(line) for line in lines])
    return Floor(cells != "x", cells == "g")
