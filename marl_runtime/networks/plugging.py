"""Building a module that a setting names, and checking it on a trial batch before anything trains."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from marl_runtime.errors import MarlError, UsageError
from marl_runtime.networks.registry import load_part
from marl_runtime.references.loading import failure_in

TRIAL_BATCH = 5


def build_part(
    key: str, name: str, arguments: dict[str, Any], trial: Callable[[Any], Any], shape: tuple[int, ...] | None
) -> Any:
    """`trial` calls the module on a batch of `TRIAL_BATCH`, which must give `shape`; None is any width."""
    make, what = load_part(key, name), f"The {key} {name!r}"
    try:
        module = make(*arguments.values())
    except MarlError:
        raise
    except Exception as error:
        raise failure_in(f"{what} is called with ({', '.join(arguments)}), and raised", error) from error
    if not isinstance(module, nn.Module):
        raise UsageError(f"{what} must give a torch.nn.Module, but gave a {type(module).__name__}.")
    try:
        with torch.no_grad():
            result = trial(module.eval())  # Dropout would make a policy differ from the one that acted.
    except Exception as error:
        raise failure_in(f"{what} failed on a trial batch of {TRIAL_BATCH}", error) from error
    if not isinstance(result, Tensor) or not _fits(result.shape, shape):
        found = f"shape {tuple(result.shape)}" if isinstance(result, Tensor) else f"a {type(result).__name__}"
        wanted = shape or f"({TRIAL_BATCH}, width)"
        raise UsageError(f"{what} must give shape {wanted} for a batch of {TRIAL_BATCH}, but gave {found}.")
    return module


def _fits(found: tuple[int, ...], wanted: tuple[int, ...] | None) -> bool:
    if wanted is None:
        return found[:-1] == (TRIAL_BATCH,)
    return found == wanted or (*found, 1) == wanted
