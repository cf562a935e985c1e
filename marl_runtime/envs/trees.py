"""Nested dicts and tuples of arrays, and the Gymnasium spaces that describe them."""

from collections.abc import Callable, Iterator
from typing import Any, TypeAlias

from gymnasium import Space, spaces

Tree: TypeAlias = Any
"""An array, or a dict or tuple of trees."""


def map_tree(function: Callable[..., Any], tree: Tree, *others: Tree) -> Tree:
    """Apply `function` leaf by leaf to trees of one structure. Named tuples keep their type."""
    if isinstance(tree, dict):
        return {key: map_tree(function, tree[key], *(other[key] for other in others)) for key in tree}
    if isinstance(tree, tuple):
        branches = [map_tree(function, *branch) for branch in zip(tree, *others, strict=True)]
        return getattr(type(tree), "_make", tuple)(branches)
    return function(tree, *others)


def leaves(space: Space, value: Tree) -> list[Any]:
    """The leaves of `value`, in the order of `space`."""
    if isinstance(space, spaces.Dict):
        return [leaf for key, inner in space.spaces.items() for leaf in leaves(inner, value[key])]
    if isinstance(space, spaces.Tuple):
        return [leaf for index, inner in enumerate(space.spaces) for leaf in leaves(inner, value[index])]
    return [value]


def leaf_spaces(space: Space) -> list[Space]:
    """The spaces of `leaves`, in the same order."""
    return leaves(space, space)


def nest(space: Space, flat: Iterator[Any]) -> Tree:
    """The inverse of `leaves`: draw values from `flat` into the structure of `space`."""
    if isinstance(space, spaces.Dict):
        return {key: nest(inner, flat) for key, inner in space.spaces.items()}
    if isinstance(space, spaces.Tuple):
        return tuple(nest(inner, flat) for inner in space.spaces)
    return next(flat)
