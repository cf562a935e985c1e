"""Choosing a back end for a plain env, and starting it."""

from collections.abc import Callable
from typing import Any, Literal

import cloudpickle

from marl_runtime.envs.validation import check_whole_number
from marl_runtime.envs.vector.backends import InProcess
from marl_runtime.envs.vector.plain import PlainVectorEnv
from marl_runtime.envs.vector.pool import WorkerPool
from marl_runtime.envs.vector.probe import discard, probe, step_seconds
from marl_runtime.machine import usable_cores

MOST_PLAIN_ENVS = 16_384
MOST_WORKERS = 256
# With less work than this in each step, waking a worker costs about as much as it saves.
_LEAST_SECONDS_PER_WORKER = 250e-6
# A caller that shares its core with a worker finds its caches cold, which counts in steps as short as this.
_SHORT_STEP_SECONDS = 0.004
# What this package spends on each env in a step, which workers share too.
_OVERHEAD_SECONDS = 15e-6


def start_plain_env(
    factory: Callable[[], Any],
    sample: Any,
    name: str,
    num_envs: int,
    workers: int | Literal["auto"],
    timeout: float | None,
) -> PlainVectorEnv:
    """`sample` is an env from `factory`. It is probed and closed, and is none of the `num_envs`."""
    takes_part = False
    try:
        check_whole_number("num_envs, for an env that is not compiled,", num_envs, 1, MOST_PLAIN_ENVS)
        if workers == "auto" and not _can_be_sent(factory):
            workers = 0
        # Only a worker can be stopped when it hangs, so with a timeout no env is stepped here.
        if workers == "auto" and timeout:
            workers = min(usable_cores(), MOST_WORKERS)
        spec = None if workers and timeout else probe(sample, name)
        if workers == "auto":
            assert spec
            seconds = step_seconds(sample, spec)
            workers = choose_workers(seconds, num_envs, usable_cores())
            takes_part = workers == usable_cores() and seconds * num_envs < _SHORT_STEP_SECONDS * workers
            workers -= takes_part
    finally:
        discard(sample)
    if spec and not workers:
        return PlainVectorEnv(InProcess(factory, spec, num_envs))
    return PlainVectorEnv(
        WorkerPool(factory, name, num_envs, min(workers, num_envs), timeout, spec, takes_part)
    )


def choose_workers(seconds_per_step: float, num_envs: int, cores: int) -> int:
    """As many workers as have a core and enough to do. One alone would only add waiting."""
    busy = int((seconds_per_step + _OVERHEAD_SECONDS) * num_envs / _LEAST_SECONDS_PER_WORKER)
    workers = min(busy, cores, num_envs, MOST_WORKERS)
    return workers if workers > 1 else 0


def _can_be_sent(factory: Callable[[], Any]) -> bool:
    try:
        cloudpickle.dumps(factory)
    except Exception:
        return False
    return True
