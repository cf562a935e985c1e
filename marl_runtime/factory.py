"""`make_vec_env`: from any way of naming a scenario to a vector env."""

import logging
import math
from collections.abc import Callable, Mapping
from functools import partial
from numbers import Real
from pathlib import Path
from typing import Any, Literal

from marl_runtime import foraging, mpe, warehouse
from marl_runtime.compiled import CompiledVectorEnv, Game, pettingzoo_env
from marl_runtime.compiled.gym_tasks import GymTask
from marl_runtime.compiled.options import UncoveredOption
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
        compiled: None takes a compiled env where one covers the scenario, False never does, True insists.
        env_kwargs: Options for the scenario.
        timeout: Seconds that a worker may take over one call before it counts as hung.
        render: Build the copies so that `render()` returns RGB images, with no screen needed.
    """
    num_envs = check_whole_number("num_envs", num_envs, 1)
    _check_arguments(scenario, workers, timeout, env_kwargs)
    options = dict(env_kwargs or {})
    source: Callable[..., Any] | str = scenario
    name = scenario.strip() if isinstance(scenario, str) else _name_of(scenario)
    if isinstance(scenario, str) and (task := foraging.find_task(name) or warehouse.find_task(name)):
        if game := _covered(partial(_stand_in, task, options, compiled), task.package, compiled):
            return CompiledVectorEnv(game, num_envs, name)
        source = task.original
    elif isinstance(scenario, str):
        builder = mpe.find_scenario(name) or mpe.find_scenario(f"mpe/{name}")
        if builder and is_claimed(name):
            builder = None
        if builder and (built := _covered(partial(builder, **options), "mpe2", compiled)):
            return mpe.CompiledEnv(built, num_envs, name, stock_mpe=True)
        own_rules = builder and name.startswith("mpe_original/")
        found = absolute_reference(name, Path.cwd())
        source = (
            partial(mpe.parallel_env, name) if own_rules else find_source(found, tuple(mpe.SCENARIO_NAMES))
        )
    factory: Callable[[], Any] = EnvFactory(source, options, render)
    with probing(name, "building it"):
        sample = factory()
    if isinstance(sample, Game | mpe.Scenario):
        if compiled is not False:
            kind: Any = CompiledVectorEnv if isinstance(sample, Game) else mpe.CompiledEnv
            return kind(sample, num_envs, name)
        factory = EnvFactory(partial(_plain_twin, factory), {}, render)
        with probing(name, "building it"):
            sample = factory()
    if compiled:
        discard(sample)
        raise UsageError(
            f"{name} has no compiled form. These have: a Game, the gym: names of lbforaging and rware, and "
            f"{', '.join(mpe.SCENARIO_NAMES)}."
        )
    return start_plain_env(factory, sample, name, num_envs, workers, timeout)


def _name_of(factory: Callable[..., Any]) -> str:
    return getattr(getattr(factory, "func", factory), "__name__", type(factory).__name__)


def _covered(build: Callable[[], Any], package: str, compiled: bool | None) -> Any:
    """What `build` describes for compiling, or None where the Python `package` is to run."""
    try:
        return None if compiled is False else build()
    except UncoveredOption as error:
        if compiled:
            raise
        logging.getLogger("marl_runtime").warning("%s Running on %s, which is much slower.", error, package)
        return None


def _stand_in(task: GymTask, options: dict[str, Any], compiled: bool | None) -> Game:
    if not compiled:
        task.require_published()
    return task.game(**options)


def _plain_twin(factory: Callable[[], Any]) -> Any:
    described = factory()
    return pettingzoo_env(described) if isinstance(described, Game) else mpe.parallel_env(described)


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
