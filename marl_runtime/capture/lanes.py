"""Shares a recording's operations between threads, so that each waits only for what it reads."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from marl_runtime.capture.recording import Operation

# In seconds. What a recording measures includes the way from Python into torch.
_CALL, _LEAST, _HANDOVER, _WAKING = 4e-6, 0.5e-6, 30e-6, 100e-6


class Turn(NamedTuple):
    """An operation, or one part of a kernel, in a lane."""

    operation: Operation
    part: int
    after: dict[int, int]
    """How many turns each of some other lanes must have finished."""


def _dependencies(operations: Sequence[Operation]) -> tuple[list[tuple[Operation, int]], list[set[int]]]:
    """Each part of each operation, and the earlier ones that it must follow."""
    nodes: list[tuple[Operation, int]] = []
    needs: list[set[int]] = []
    writers: dict[int, Sequence[int]] = defaultdict(tuple)
    readers: dict[int, list[int]] = defaultdict(list)
    for operation in operations:
        earlier = {node for storage in operation.reads | operation.writes for node in writers[storage]}
        earlier.update(node for storage in operation.writes for node in readers.pop(storage, ()))
        own = range(len(nodes), len(nodes) + (operation.parts or 1))
        nodes += [(operation, part) for part in range(len(own))]
        needs += [earlier] * len(own)
        for storage in operation.reads - operation.writes:
            readers[storage] += own
        writers.update(dict.fromkeys(operation.writes, own))
    return nodes, needs


def share_out(operations: Sequence[Operation], threads: int) -> list[list[Turn]]:
    """List scheduling: the part with the longest way to the end goes first, where it can start soonest."""
    nodes, needs = _dependencies(operations)
    if threads == 1:
        return [[Turn(*node, {}) for node in nodes]]
    costs = [max(operation.seconds / (operation.parts or 1) - _CALL, _LEAST) for operation, _ in nodes]
    to_end = costs.copy()
    for node in reversed(range(len(nodes))):
        for earlier in needs[node]:
            to_end[earlier] = max(to_end[earlier], costs[earlier] + to_end[node])

    lanes: list[list[Turn]] = [[] for _ in range(threads)]
    free = [lane * _WAKING for lane in range(threads)]
    placed: dict[int, tuple[int, int, float]] = {}  # The lane, its turns so far, and the time of the end.
    for node in sorted(range(len(nodes)), key=lambda node: -to_end[node]):
        before = [placed[earlier] for earlier in needs[node]]
        start, lane = min(
            (max([free[own], *(end + _HANDOVER * (other != own) for other, _, end in before)]), own)
            for own in range(threads)
        )
        after = {other: turns for other, turns, _ in sorted(before) if other != lane}
        lanes[lane].append(Turn(*nodes[node], after))
        free[lane] = start + costs[node]
        placed[node] = lane, len(lanes[lane]), free[lane]
    while len(lanes) > 1 and not lanes[-1]:
        lanes.pop()
    return lanes
