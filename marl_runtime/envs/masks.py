"""Action masks, by PettingZoo's convention: `action_mask` in the observation or else in the info."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium import Space, spaces

from marl_runtime.envs.values import Mismatch, as_numbers, require
from marl_runtime.errors import EnvError

MASK_KEY = "action_mask"


def mask_parts(action_space: Space) -> tuple[int, ...]:
    """The number of choices in each part of an action; empty for a space that takes no mask."""
    if isinstance(action_space, spaces.Discrete):
        return (int(action_space.n),)
    if isinstance(action_space, spaces.MultiDiscrete):
        return tuple(action_space.nvec.ravel().tolist())
    return ()


def find_mask(obs: Any, info: Any) -> Any:
    """The mask as the env gave it, or None."""
    for holder in (obs, info):
        if isinstance(holder, Mapping) and holder.get(MASK_KEY) is not None:
            return holder[MASK_KEY]
    return None


def read_action_mask(action_space: Space, obs: Any, info: Any) -> np.ndarray | None:
    """One agent's legal actions as bool (n,), or None where the env gives no mask.

    MultiDiscrete parts lie side by side. A part with no legal action keeps its first, as in Gymnasium.
    """
    given, parts = find_mask(obs, info), mask_parts(action_space)
    if given is None or not parts:
        return None
    try:
        return convert_mask(given, parts)
    except Mismatch as error:
        raise EnvError(f"The action mask for {action_space}: {error}.") from None


def convert_mask(given: Any, parts: tuple[int, ...]) -> np.ndarray:
    """A new bool (n,) array from a flat mask or from one mask per part."""
    by_part = isinstance(given, tuple | list | np.ndarray) and getattr(given, "ndim", 2) > 1
    if by_part and len(given) == len(parts) and np.ndim(given[0]) == 1:
        numbers = np.concatenate([as_numbers(part, (size,)) for part, size in zip(given, parts, strict=True)])
    else:
        numbers = as_numbers(given, (sum(parts),))
    mask = numbers.astype(bool)
    # An additive mask (0 and -inf) would otherwise be read with the opposite meaning.
    if np.count_nonzero(mask != numbers):
        require(mask == numbers, numbers, "only 0 and 1")
    start = 0
    for size in parts:
        if not np.count_nonzero(mask[start : start + size]):
            mask[start] = True
        start += size
    return mask
