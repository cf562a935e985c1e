"""The worlds of many envs, and the compiled calls that advance them on one thread or several."""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from functools import cache, partial
from itertools import pairwise
from math import prod
from typing import Any

import numba
import numpy as np
from numba.core.errors import NumbaError, UnsupportedBytecodeError

from marl_runtime.compiled import compile_entry
from marl_runtime.errors import EnvError, UsageError
from marl_runtime.machine import free_memory, usable_cores
from marl_runtime.mpe import kernel, layout, physics
from marl_runtime.mpe.options import MOST_ENTITIES
from marl_runtime.mpe.scenario import Scenario

_MOST_BYTES = 4 * 2**30
# The frame to act on, and the two that a step returns when an episode ends.
_COPIES_OF_STATE = 3
_BYTES_PER_THREAD = 800_000
"""A smaller share of the worlds and observations is done before a second thread has woken."""
_FLOAT32 = np.dtype(np.float32)
_NO_REWARDS = np.empty((0, 0), _FLOAT32)
_Run = Callable[[bool, np.ndarray, np.ndarray], int]


class WorldBatch:
    """Write the actions into `action_buffers`, ask `actions_fit`, then `advance`."""

    def __init__(self, scenario: Scenario, num_envs: int, name: str) -> None:
        self._name, self._scenario, self._num_envs = name, scenario, num_envs
        self._rules = kernel.Rules(
            size=np.array([entity.size for entity in scenario.entities], np.float64),
            settings=np.array(scenario.settings, np.float64),
            sight=layout.sight_limits(scenario),
            max_cycles=int(scenario.max_cycles),
            summed_rewards=bool(scenario.original_rules),
            key=np.zeros(2, np.uint64),
            edges=np.full(len(scenario.agents), -1),
        )
        self._rules.size.flags.writeable = self._rules.settings.flags.writeable = False
        self.key, self.edges = self._rules.key, self._rules.edges
        self.action_spaces = [layout.action_space(scenario, agent) for agent in scenario.agents]
        probe = layout.new_worlds(scenario, 1)
        play = self._compile_and_measure(probe)
        size = self._checked_size(probe)

        self.worlds = layout.new_worlds(scenario, num_envs)
        self.ends = np.zeros(num_envs, np.int8)
        self._state_shape = (num_envs, int(self.edges[-1]))
        self._rewards_shape = (len(scenario.agents) * (2 if scenario.original_rules else 1), num_envs)
        actions = self._allocate_actions()
        checked = (*actions, int(scenario.words), num_envs)
        self.actions_fit = partial(compile_entry(physics.actions_fit, checked), *checked)

        threads = max(1, min(_thread_limit(), size // _BYTES_PER_THREAD, num_envs))
        shares = []
        for start, stop in pairwise(num_envs * share // threads for share in range(threads + 1)):
            force = np.zeros((len(scenario.entities), physics.TILE), np.complex128)
            moved = (*self.worlds[:3], *actions, bool(scenario.original_rules), force, start, stop)
            played = (self.worlds, self._rules, self.ends, _workspace(scenario), start, stop)
            shares.append(_share(name, compile_entry(physics.move, moved), moved, partial(play, *played)))
        self._run = shares[0] if threads == 1 else partial(_run_together, shares)

    def advance(self) -> tuple[np.ndarray, np.ndarray, int]:
        """One step, with no reset: the new state, the rewards, and how many envs ended."""
        state = np.empty(self._state_shape, _FLOAT32)
        rewards = np.empty(self._rewards_shape, _FLOAT32)
        return state, rewards, self._run(False, state, rewards)

    def restart(self, reached: np.ndarray | None = None) -> np.ndarray:
        """Begin new episodes and return the state: after `reached` only where they ended, else everywhere."""
        if reached is None:
            self.ends[:] = layout.TRUNCATED
        whole = reached is None or np.count_nonzero(self.ends) == self._num_envs
        state = np.empty(self._state_shape, _FLOAT32) if whole else np.array(reached)
        self._run(True, state, _NO_REWARDS)
        return state

    def _compile_and_measure(self, probe: layout.Worlds) -> Callable[..., int]:
        """Compile the scenario, and fill `edges` by observing one world into no room at all."""
        scenario, work = self._scenario, _workspace(self._scenario)
        no_room = np.empty((1, 0), np.float32)
        arguments = (probe, self._rules, np.ones(1, np.int8), work, 0, 1, True, no_room, _NO_REWARDS)
        try:
            play = compile_entry(
                kernel.play, arguments, reset=scenario.reset, observe=scenario.observe, reward=scenario.reward
            )
        except (NumbaError, UnsupportedBytecodeError, UsageError, TypeError) as error:
            raise UsageError(f"{self._name}: the scenario cannot be compiled. {error}") from None
        try:
            play(*arguments)
        except Exception as error:
            raise _failure(self._name, error) from error
        self.edges[:] = work.found_edges
        return play

    def _checked_size(self, probe: layout.Worlds) -> int:
        actions = sum(prod(space.shape or ()) for space in self.action_spaces)
        state = 4 * int(self.edges[-1])
        per_env = sum(array.nbytes for array in probe) + state + 8 * actions
        free = free_memory()
        most = min(_MOST_BYTES // per_env, free.size // (per_env + (_COPIES_OF_STATE - 1) * state))
        if self._num_envs > most:
            raise UsageError(
                f"{self._name}: num_envs must be at most {most:,}, found {self._num_envs:,}. "
                f"One env takes {per_env:,} bytes, the limit for a batch is {_MOST_BYTES // 2**30} GiB, "
                f"and {free}."
            )
        return per_env * self._num_envs

    def _allocate_actions(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        shapes = [space.shape or () for space in self.action_spaces]
        widths = [prod(shape) for shape in shapes]
        continuous, total = self._scenario.continuous_actions, sum(widths) * self._num_envs
        choices = np.zeros(0 if continuous else total, np.int64)
        amounts = np.zeros(total if continuous else 0, np.float32)
        bodies = layout.body_table(self._scenario, widths, self._num_envs)
        blocks = np.split(amounts if continuous else choices, bodies["first_action"][1 : len(widths)])
        self.action_buffers = [block.reshape(-1, *shape) for block, shape in zip(blocks, shapes, strict=True)]
        return bodies, choices, amounts


def _share(name: str, move: Callable[..., None], moved: tuple[Any, ...], play: Callable[..., int]) -> _Run:
    """One thread's part of a step or a restart."""

    def run(restart: bool, state: np.ndarray, rewards: np.ndarray) -> int:
        if not restart:
            move(*moved)
        try:
            ended = play(restart, state, rewards)
        except Exception as error:
            raise _failure(name, error) from error
        if ended < 0:
            raise EnvError(f"{name}: observe must give an agent the same number of values every time.")
        return ended

    return run


def _run_together(shares: list[_Run], *arguments: Any) -> int:
    others = [_pool(os.getpid()).submit(share, *arguments) for share in shares[1:]]
    try:
        ended = shares[0](*arguments)
    finally:
        wait(others)
    return ended + sum(other.result() for other in others)


def _failure(name: str, error: Exception) -> EnvError:
    return EnvError(f"{name}: reset, observe or reward raised {type(error).__name__}: {error}")


def _workspace(scenario: Scenario) -> kernel.Workspace:
    agents = len(scenario.agents)
    # The matching of formation and line needs the most: 3 integers and 5 floats an agent.
    room = 4 * MOST_ENTITIES
    spare = 32  # Keeps two threads' rewards off one cache line.
    return kernel.Workspace(
        slots=np.zeros(room, np.int64),
        scratch=np.zeros(2 * room),
        rewards=np.zeros(agents + spare)[:agents],
        found_edges=np.zeros(agents, np.int64),
    )


def _thread_limit() -> int:
    return min(usable_cores(), numba.config.NUMBA_NUM_THREADS)  # type: ignore[attr-defined]


@cache
def _pool(process_id: int) -> ThreadPoolExecutor:
    """One pool a process: a forked child inherits the pool without its threads."""
    return ThreadPoolExecutor(_thread_limit(), "marl-mpe")
