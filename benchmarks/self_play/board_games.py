"""Opponents for PettingZoo's tictactoe and connect_four. Each picks at random among its best moves."""

from functools import cache

import numpy as np

_LINES = [(0, 1, 2), (3, 4, 5), (6, 7, 8), (0, 3, 6), (1, 4, 7), (2, 5, 8), (0, 4, 8), (2, 4, 6)]
_ROWS, _COLUMNS = 6, 7


@cache
def _move_values(board: tuple[int, ...]) -> dict[int, int]:
    """By minimax. The mover's marks are 1, and the other's -1."""
    values = {}
    for square in (square for square, mark in enumerate(board) if not mark):
        after = (*board[:square], 1, *board[square + 1 :])
        wins = any(all(after[each] == 1 for each in line) for line in _LINES)
        values[square] = 1 if wins else -max(_move_values(tuple(-x for x in after)).values(), default=0)
    return values


def perfect_tictactoe(observation: dict[str, np.ndarray]) -> int:
    planes = observation["observation"]
    return _any_best(_move_values(tuple((planes[..., 0] - planes[..., 1]).ravel().tolist())))


def two_ply_connect_four(observation: dict[str, np.ndarray]) -> int:
    """Wins at once if it can, and otherwise avoids every move that lets the other side do so."""
    planes = observation["observation"]
    board, values = (planes[..., 0] - planes[..., 1]).tolist(), {}
    for row, column in _open_cells(board):
        board[row][column] = 1
        if _connects(board, row, column, 1):
            values[column] = 1
        else:
            values[column] = -any(_connects(board, *cell, -1) for cell in _open_cells(board))
        board[row][column] = 0
    return _any_best(values)


def _any_best(values: dict[int, int]) -> int:
    return int(np.random.choice([move for move, value in values.items() if value == max(values.values())]))


def _open_cells(board: list[list[int]]) -> list[tuple[int, int]]:
    return [(max(r for r in range(_ROWS) if not board[r][c]), c) for c in range(_COLUMNS) if not board[0][c]]


def _connects(board: list[list[int]], row: int, column: int, mark: int) -> bool:
    def run(down: int, right: int) -> int:
        length, r, c = 0, row + down, column + right
        while 0 <= r < _ROWS and 0 <= c < _COLUMNS and board[r][c] == mark:
            length, r, c = length + 1, r + down, c + right
        return length

    return any(
        run(down, right) + run(-down, -right) >= 3 for down, right in ((0, 1), (1, 0), (1, 1), (1, -1))
    )
