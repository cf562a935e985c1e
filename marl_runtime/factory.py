"""`make_vec_env`: from any way of naming a scenario to a vector env."""

import logging
import math
from collections.abc import Callable, Mapping
from functools import partial
from numbers import Real
from pathlib import Path
from typing import Any, Literal

from marl_runtime import mpe
from marl_runtime.envs.contract import VectorEnv
from marl_runtime.envs.lookup import EnvFactory, find_source, is_claimed
from marl_runtime.envs.validation import check_whole_number
from marl_runtime.envs.values import describe
from marl_runtime.envs.vector.placement import MOST_WORKERS, start_plain_env
from marl_runtime.envs.vector.probe import discard, probing
from marl_runtime.errors import UsageError
from marl_runtime.references.holding import holding_code
from marl_runtime.references.loading import absolute_reference


@holding_code(separately=False)
def make_vec_env(
    scenario: str | Callable[..., Any],
    num_envs: int = 1,
    *,
    workers: int | Literal["auto"] = 0,
    compiled: bool | None = None,
    env_kwargs: Mapping[str, Any] | None = None,
    timeout: float | None = None,
    render: bool = False,
) -> VectorEnv:
    """Build `num_envs` copies of a scenario.

    Args:
        scenario: A factory, a PettingZoo id, an mpe2 module's name, `mpe_original/NAME`, `module:factory`,
            `path/file.py:factory`, an entry point's name or `gym:module:ID`.
        num_envs: How many copies.
        workers: Processes that share the copies. 0 steps them in this process, and "auto" chooses from the
            usable cores and the cost of a step. Results do not depend on it. A compiled env needs none.
        compiled: None takes the compiled MPE where it covers the scenario, False never does, True insists.
        env_kwargs: Options for the scenario.
        timeout: Seconds that a worker may take over one call before it counts as hung.
        render: Build the copies so that `render()` returns RGB images, with no screen needed.
    """
    num_envs = check_whole_number("num_envs", num_envs, 1)
    _check_arguments(scenario, workers, timeout, env_kwargs)
    options = dict(env_kwargs or {})
    source: Callable[..., Any] | str = scenario
    if isinstance(scenario, str):
        name = scenario.strip()
        builder = mpe.find_scenario(name) or mpe.find_scenario(f"mpe/{name}")
        if builder and is_claimed(name):
            builder = None
        if builder and compiled is not False and (built := _covered(builder, options, compiled)):
            return mpe.CompiledEnv(built, num_envs, name, stock_mpe=True)
        own_rules = builder and name.startswith("mpe_original/")
        found = absolute_reference(name, Path.cwd())
        source = (
            partial(mpe.parallel_env, name) if own_rules else find_source(found, tuple(mpe.SCENARIO_NAMES))
        )
    else:
        name = getattr(getattr(scenario, "func", scenario), "__name__", type(scenario).__name__)
    factory: Callable[[], Any] = EnvFactory(source, options, render)
    with probing(name, "building it"):
        sample = factory()
        if not hasattr(sample, "step") and isinstance(sample, mpe.Scenario):
            if compiled is not False:
                return mpe.CompiledEnv(sample, num_envs, name)
            factory = EnvFactory(partial(_plain_twin, factory), {}, render)
            sample = factory()
    if compiled:
        discard(sample)
        raise UsageError(f"{name} has no compiled form. These have: {', '.join(mpe.SCENARIO_NAMES)}.")
    return start_plain_env(factory, sample, name, num_envs, workers, timeout)


def _covered(builder: Callable[..., Any], options: dict[str, Any], compiled: bool | None) -> Any:
    """The compiled scenario, or None where mpe2 must stand in for it."""
    try:
        return builder(**options)
    except mpe.UncoveredOption as error:
        if compiled:
            raise
        logging.getLogger("marl_runtime").warning("%s Running on mpe2, which is much slower.", error)
        return None


def _plain_twin(factory: Callable[[], Any]) -> Any:
    return mpe.parallel_env(factory())


def _check_arguments(scenario: Any, workers: Any, timeout: Any, env_kwargs: Any) -> None:
    if not isinstance(scenario, str) and not callable(scenario):
        raise UsageError(
            f"A scenario is a name, or a function that builds a new env; found {describe(scenario)}."
        )
    if workers != "auto":
        check_whole_number("workers, unless it is 'auto',", workers, 0, MOST_WORKERS)
    if timeout is not None and not (isinstance(timeout, Real) and 0 < float(timeout) < math.inf):
        raise UsageError(f"timeout must be a number of seconds above 0, or None; found {timeout!r}.")
    if env_kwargs is not None and not isinstance(env_kwargs, Mapping):
        raise UsageError(f"env_kwargs must be a dict of options, found {describe(env_kwargs)}.")
