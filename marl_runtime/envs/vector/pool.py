"""The worker back end. Arrays pass through shared memory; sockets carry commands, infos and errors."""

import os
import pickle
import selectors
import subprocess
import sys
import time
import weakref
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import cloudpickle

from marl_runtime.envs.contract import EnvSpec
from marl_runtime.envs.vector.arrays import EnvArrays
from marl_runtime.envs.vector.backends import Backend, storage_size
from marl_runtime.envs.vector.shard import Shard
from marl_runtime.envs.vector.shared_memory import file_to_share, map_file
from marl_runtime.envs.vector.waiting import Selector, ready_soon
from marl_runtime.errors import EnvError, MarlError, UsageError
from marl_runtime.machine import usable_cores
from marl_runtime.processes import Child, ending
from marl_runtime.references.holding import held_code

_ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")
_LIVENESS_SECONDS = 0.1
_CLOSE_SECONDS = 2.0
# Added to the timeout while workers import and build their envs.
_START_SECONDS = 30.0


class _Process(Child):
    def __init__(self, indices: range) -> None:
        environment = _ONE_THREAD | {"PYGAME_HIDE_SUPPORT_PROMPT": "1"} | dict(os.environ)
        # Apart, so that Ctrl-C does not reach it, and we can end whatever its envs start.
        super().__init__(
            "marl_runtime.envs.vector.worker:serve", os.getpid(), environment=environment, apart=True
        )
        self.indices = indices

    def __str__(self) -> str:
        first, last = self.indices[0], self.indices[-1]
        envs = f"env {first}" if first == last else f"envs {first} to {last}"
        return f"the worker for {envs} (pid {self.process.pid})"

    def cause_of_death(self) -> str:
        with suppress(subprocess.TimeoutExpired):
            return ending(self.process.wait(0.5))
        return "closed its connection"


class WorkerPool(Backend):
    def __init__(
        self,
        factory: Callable[[], Any],
        name: str,
        num_envs: int,
        workers: int,
        timeout: float | None,
        spec: EnvSpec | None = None,
        takes_part: bool = False,
    ) -> None:
        """With no `spec`, the first worker probes the env, where `timeout` can stop one that hangs.

        If this process `takes_part`, it steps an equal share of the envs itself instead of only waiting.
        """
        self._own: Shard | None = None
        self.workers, self._name = workers, name
        self._timeout = timeout and timeout + _START_SECONDS
        self._processes: list[_Process] = []
        self._stop = weakref.finalize(self, _stop, self._processes, os.getpid())
        self._selector, self._has_spare_core = Selector(), workers < usable_cores()
        try:
            count = workers + takes_part
            shares = [
                range(num_envs * share // count, num_envs * (share + 1) // count) for share in range(count)
            ]
            for indices in shares[takes_part:]:
                self._processes.append(_Process(indices))
            self._send_factory(factory)
            self.spec = spec or self._ask("describe", [(name,)])[0]
            with file_to_share(storage_size(self.spec, num_envs)) as path:
                self.storage = EnvArrays(self.spec, num_envs, map_file(path))
                self._ask("attach", [(path,)] * workers)

            def build_own() -> None:
                self._own = Shard(factory, self.spec, self.storage, shares[0]) if takes_part else None

            self._ask("build", [(self.spec, num_envs, each.indices) for each in self._processes], build_own)
        except BaseException:
            self.close()
            raise
        self._timeout = timeout

    def run(self, method: str, *args: Any) -> dict[int, Any]:
        return self._run_everywhere(method, args, None)

    def step(self, only: Any, work: Callable[[], None] | None) -> dict[int, Any]:
        return self._run_everywhere("step", (only,), work)

    def close(self) -> None:
        self.closed = True
        self._stop()
        if self._own:
            self._own.close()

    def _run_everywhere(self, method: str, args: tuple, work: Callable[[], None] | None) -> dict[int, Any]:
        def meanwhile() -> dict[int, Any]:
            if work:
                work()
            return getattr(self._own, method)(*args) if self._own else {}

        answers = self._ask(method, [args] * self.workers, meanwhile)
        return {index: value for answer in answers for index, value in answer.items()}

    def _send_factory(self, factory: Callable[[], Any]) -> None:
        """Code from a module that workers cannot import, such as one loaded from a path, is sent whole."""
        sent_whole = []
        try:
            while missing := self._ask("load", [(held_code(), self._pickled(factory))] * self.workers)[0]:
                module = sys.modules.get(missing)
                if module is None or module in sent_whole:
                    raise UsageError(
                        f"{self._name}: workers cannot import the module {missing!r}. Use workers=0."
                    )
                cloudpickle.register_pickle_by_value(module)
                sent_whole.append(module)
        finally:
            for module in sent_whole:
                cloudpickle.unregister_pickle_by_value(module)

    def _pickled(self, value: Any) -> bytes:
        try:
            return cloudpickle.dumps(value)
        except Exception as error:
            raise UsageError(
                f"{self._name}: cannot send this to a worker: {error}. Use workers=0."
            ) from error

    def _ask(
        self, method: str, arguments: Sequence[tuple[Any, ...]], meanwhile: Callable[[], Any] | None = None
    ) -> list[Any]:
        """Give each of the first workers its arguments, and wait for them all. `meanwhile` answers first."""
        dump = pickle.dumps if method == "step" else self._pickled
        requests = dict(zip(self._processes, [dump((method, args)) for args in arguments], strict=False))
        try:
            for process, request in requests.items():
                with suppress(EOFError, OSError):  # Waiting for its answer tells why it has gone.
                    process.connection.send_bytes(request)
            try:
                own = [meanwhile()] if meanwhile else []
            except MarlError as error:  # The workers' answers must still be read.
                own = [error]
            replies = self._collect(method, requests)
        except BaseException:
            # After a death, a timeout or Ctrl-C, answers no longer line up with questions.
            self.close()
            raise
        try:
            answers = [pickle.loads(replies[process]) for process in requests]
        except Exception as error:
            raise EnvError(
                f"{self._name}: cannot read what {method} returned in a worker: {error!r}."
            ) from error
        for answer in (*own, *answers):
            if isinstance(answer, MarlError):
                raise answer
        return own + answers

    def _collect(self, method: str, requests: dict[_Process, bytes]) -> dict[_Process, bytes]:
        replies: dict[_Process, bytes] = {}
        deadline = self._timeout and time.monotonic() + self._timeout
        try:
            if not self._selector.get_map():
                for process in self._processes:
                    self._selector.register(process.connection, selectors.EVENT_READ, process)
            while len(replies) < len(requests):
                events = (self._has_spare_core and ready_soon(self._selector)) or self._selector.select(
                    _LIVENESS_SECONDS
                )
                for key, _ in events:
                    process = key.data
                    replies[process] = process.connection.recv_bytes()
                if not events:
                    # A process that the env forked can hold a dead worker's socket open.
                    for process in self._processes:
                        if process.process.poll() is not None:
                            raise EOFError
                    if deadline and time.monotonic() > deadline:
                        raise self._timed_out(method, [late for late in requests if late not in replies])
        except (EOFError, OSError):
            failure = EnvError(f"{self._name}: in {method}, {process} {process.cause_of_death()}.")
            self._kill([other for other in requests if other not in replies])
            raise failure from None
        return replies

    def _timed_out(self, method: str, late: list[_Process]) -> EnvError:
        self._kill(late)
        return EnvError(
            f"{self._name}: {' and '.join(map(str, late))} hung in {method}, "
            f"with no answer within the timeout of {self._timeout:g} s."
        )

    @staticmethod
    def _kill(processes: list[_Process]) -> None:
        for process in processes:
            process.kill()


def _stop(processes: list[_Process], owner: int) -> None:
    """Give the workers a moment to close their envs, then end them and whatever they started."""
    if os.getpid() != owner:
        return
    deadline = time.monotonic() + _CLOSE_SECONDS
    try:
        for worker in processes:
            worker.hang_up()
        for worker in processes:
            with suppress(subprocess.TimeoutExpired):
                worker.process.wait(max(0, deadline - time.monotonic()))
    finally:
        for worker in processes:
            worker.kill()
        for worker in processes:
            worker.wait()
