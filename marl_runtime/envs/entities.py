"""Sets of entities. Whatever form an env gives one in, it is stored as a table with a validity column."""

import math
from collections.abc import Callable, Sequence
from copy import copy
from typing import Any

import numpy as np
from gymnasium import Space, spaces
from gymnasium.vector.utils import batch_space

from marl_runtime.envs.trees import Tree, leaf_spaces, leaves, nest
from marl_runtime.envs.values import LEAF_SPACES, Mismatch, as_numbers, cast, describe, layout
from marl_runtime.errors import UsageError

LIMIT_KEY = "max_entities"
DEFAULT_LIMIT, LARGEST_LIMIT = 64, 10_000

_INSTEAD = {
    "Graph": "Give its nodes as a Sequence of Boxes, and any edges as another, one row for each",
    "Text": "Give token numbers in a MultiDiscrete of fixed length, or an embedding in a Box",
    "OneOf": "Give a Dict with a Discrete that says which case holds, and a key for each case",
}


class EntityTable(spaces.Box):
    """A Box of shape (rows, columns), with an entity in each row whose `valid_column` is not 0.

    The order of the rows means nothing. Any axes in front, such as a frame stack's, hold separate sets.
    """

    def __init__(
        self, low: Any, high: Any, shape: Any = None, dtype: Any = np.float32, *, valid_column: int = -1
    ) -> None:
        super().__init__(low, high, shape, dtype)
        if len(self.shape) < 2 or self.shape[-2] < 1 or self.shape[-1] < 2:
            raise UsageError(
                "An EntityTable has shape (rows, columns), with at least one row, and a column besides that "
                f"of validity; found {self.shape}."
            )
        if valid_column not in range(-self.shape[-1], self.shape[-1]):
            raise UsageError(f"valid_column is {valid_column!r}, but the table has {self.shape[-1]} columns.")
        self.valid_column = int(valid_column) % self.shape[-1]

    @property
    def rows(self) -> int:
        return self.shape[-2]

    def valid(self, table: Any) -> Any:
        """Bool (..., rows), of an array or a tensor."""
        return table[..., self.valid_column] != 0

    def with_rows(self, rows: int) -> "EntityTable":
        """The same kind of set, with another length."""
        if rows == self.rows:
            return self
        table = copy(self)
        low, high = (
            x.repeat(rows, -2) for x in (self.low.min(-2, keepdims=True), self.high.max(-2, keepdims=True))
        )
        spaces.Box.__init__(table, low, high, dtype=self.dtype)
        return table

    def is_like(self, other: Space) -> bool:
        """Whether `other` holds the same entities, however many."""
        if not isinstance(other, EntityTable) or other.valid_column != self.valid_column:
            return False
        own, theirs = (x.with_rows(1) for x in (self, other))
        return (own.shape, own.dtype) == (theirs.shape, theirs.dtype) and all(
            np.delete(np.isclose(*bounds), self.valid_column, -1).all()
            for bounds in ((own.low, theirs.low), (own.high, theirs.high))
        )

    def contains(self, x: Any) -> bool:
        """Rows that hold no entity may hold anything."""
        if np.shape(x) != self.shape:
            return False
        inside = np.clip(np.zeros(self.shape, self.dtype), self.low, self.high)
        return super().contains(np.where(self.valid(np.asarray(x))[..., None], x, inside))

    def __eq__(self, other: object) -> bool:
        return (
            isinstance(other, EntityTable)
            and other.valid_column == self.valid_column
            and super().__eq__(other)
        )

    def __repr__(self) -> str:
        return f"EntityTable{super().__repr__().removeprefix('Box')[:-1]}, valid_column={self.valid_column})"


class PaddedSequence(EntityTable):
    """The table that a Gymnasium Sequence of Boxes is stored as: each entity flattened, and then a 1."""

    def __init__(self, sequence: spaces.Sequence, rows: int) -> None:
        self.sequence, self.entity = sequence, sequence.feature_space
        assert isinstance(self.entity, spaces.Box)
        dtype = self.entity.dtype
        low, high = (
            np.tile(np.append(bound, dtype.type(flag)), (rows, 1))
            for bound, flag in ((self.entity.low, 0), (self.entity.high, 1))
        )
        super().__init__(low, high, dtype=dtype)

    def pad(self, entities: Any) -> np.ndarray:
        """The table of one value of the Sequence."""
        (shape, dtype), table = layout(self.entity), np.zeros(self.shape, self.dtype)
        if (count := _length(entities)) is None:
            raise Mismatch(f"a sequence of entities of shape {shape}", describe(entities))
        if count > self.rows:
            raise TooManyEntities(self.rows, count)
        if count:
            table[:count, :-1] = cast(as_numbers(entities, (count, *shape)), dtype).reshape(count, -1)
            table[:count, -1] = 1
        return table

    def unpad(self, table: np.ndarray) -> Any:
        entities = table[self.valid(table), :-1].reshape(-1, *layout(self.entity)[0])
        return entities if self.sequence.stack else tuple(entities)

    def __repr__(self) -> str:
        return f"Sequence({self.entity}, up to {self.rows})"


class TooManyEntities(Mismatch):
    def __init__(self, limit: int, found: int) -> None:
        super().__init__(f'at most {limit} entities (metadata["{LIMIT_KEY}"] sets that limit)', str(found))


@batch_space.register(EntityTable)
def _batch_of_tables(space: EntityTable, n: int = 1) -> EntityTable:
    low, high = (bound[None].repeat(n, 0) for bound in (space.low, space.high))
    return EntityTable(low, high, dtype=space.dtype, valid_column=space.valid_column)


def has_sets(space: Space | None) -> bool:
    return space is not None and any(isinstance(leaf, EntityTable) for leaf in leaf_spaces(space))


def stored_space(space: Any, limit: int) -> Any:
    """`space`, with a table of `limit` rows for each of its Sequences of Boxes."""
    return _with_leaves(space, lambda leaf, _: PaddedSequence(leaf, limit) if _is_set(leaf) else leaf, space)


def refusal(space: Any, is_action: bool = False) -> str:
    """Why a stored space cannot be used, and what to use instead. Empty if it can."""
    for leaf in leaf_spaces(space):
        if isinstance(leaf, LEAF_SPACES):
            continue
        instead = "Use Gymnasium's Box, Discrete, MultiDiscrete and MultiBinary, or a Dict or Tuple of them"
        if is_action and isinstance(leaf, spaces.Sequence):
            instead = "Give it a fixed length, as a Box or a MultiDiscrete, and ignore the entries not needed"
        elif _is_set(leaf):
            instead = "Here a set is an EntityTable, from marl_runtime.envs.entities"
        elif isinstance(leaf, spaces.Sequence):
            instead = "A Sequence must be of Boxes: gymnasium.spaces.flatten makes one row of each entity"
        elif not is_action:
            instead = _INSTEAD.get(type(leaf).__name__, instead)
        return f"holds {describe(leaf)}, which has no fixed shape. {instead}"
    return ""


def leaf_array(leaf: Space, value: Any) -> np.ndarray:
    """What an env gave for a leaf of a stored space, in the leaf's shape and dtype. Or a `Mismatch`."""
    if isinstance(leaf, PaddedSequence):
        return leaf.pad(value)
    shape, dtype = layout(leaf)
    return cast(as_numbers(value, shape), dtype)


def as_given(space: Space, stored: Tree) -> Tree:
    """One stored observation in the form that its env gave it."""
    pairs = zip(leaf_spaces(space), leaves(space, stored), strict=True)
    return nest(space, (leaf.unpad(x) if isinstance(leaf, PaddedSequence) else x for leaf, x in pairs))


def with_sets_of(space: Space, other: Space) -> Space:
    """`space`, in which each set has given way to the one in its place in `other`, if they are alike."""
    return _with_leaves(
        space,
        lambda leaf, found: found if isinstance(leaf, EntityTable) and leaf.is_like(found) else leaf,
        other,
    )


def with_room_for(space: Space, value: Tree) -> Space:
    """`space`, with each table as long as its part of `value`, and each Sequence at least as long."""

    def resized(leaf: Space, given: Any) -> Space:
        if isinstance(leaf, PaddedSequence):
            return leaf.with_rows(max(leaf.rows, _length(given) or 0))
        if isinstance(leaf, EntityTable) and getattr(given, "ndim", 0) > 1:
            return leaf.with_rows(max(given.shape[-2], 1))
        return leaf

    return _with_leaves(space, resized, value)


def _is_set(leaf: Any) -> bool:
    is_sequence = isinstance(leaf, spaces.Sequence) and isinstance(leaf.feature_space, spaces.Box)
    return is_sequence and math.prod(leaf.feature_space.shape) > 0


def _length(entities: Any) -> int | None:
    is_sequence = isinstance(entities, Sequence) and not isinstance(entities, str | bytes)
    return len(entities) if is_sequence or getattr(entities, "ndim", 0) > 0 else None


def _with_leaves(space: Any, change: Callable[[Any, Any], Any], other: Any) -> Any:
    """Each leaf becomes `change(leaf, its part of other)`; that part is None where `other` has none."""
    if not isinstance(space, spaces.Dict | spaces.Tuple):
        return change(space, other)
    old: dict[Any, Any] = dict(space.items() if isinstance(space, spaces.Dict) else enumerate(space))
    new = {key: _with_leaves(inner, change, _part(other, key)) for key, inner in old.items()}
    if all(new[key] is old[key] for key in old):
        return space
    return spaces.Dict([*new.items()]) if isinstance(space, spaces.Dict) else spaces.Tuple(new.values())


def _part(whole: Any, key: Any) -> Any:
    try:
        return whole[key]
    except (LookupError, TypeError):
        return None
