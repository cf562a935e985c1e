"""The launcher's program, which gives each run a fresh process.

On Linux it imports torch once and forks. It builds no env and starts no thread, which makes that safe here as
it is not in the caller's process. Windows cannot fork, and macOS's system libraries do not survive it.
"""

import multiprocessing
import os
import signal
import sys
import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from importlib import import_module
from multiprocessing.connection import Connection, wait
from typing import Any

from marl_runtime.errors import Interrupted
from marl_runtime.experiments.sweeps.backend import write_output_to_log
from marl_runtime.experiments.sweeps.jobs import SECONDS_TO_SAVE, Job, carry_out, without_seed
from marl_runtime.experiments.sweeps.order import Order
from marl_runtime.signals import take_stops

_FORKS = sys.platform == "linux"
_MOST_AT_ONCE = 60 if sys.platform == "win32" else sys.maxsize  # Windows waits for at most 63 things.


def serve(sweep: Connection, cores: int) -> None:
    """Receives the jobs. Sends (index, None) when one starts and (index, exit code) when it ends."""
    stops: list[int] = []
    take_stops(*[lambda number, _: stops.append(number)] * 2)
    if _FORKS:
        import_module("marl_runtime.training.api")
    with suppress(EOFError, ConnectionError):  # The sweep died first.
        _see_through(sweep.recv(), cores, sweep, stops)
    os._exit(0)  # Torch takes half a second to unload.


def _see_through(jobs: Sequence[Job], cores: int, sweep: Connection, stops: list[int]) -> None:
    context: Any = multiprocessing.get_context("fork" if _FORKS else "spawn")
    order = Order([without_seed(job.config) for job in jobs])
    running: dict[Any, tuple[int, Any, float]] = {}
    lifeline, our_end = context.Pipe(duplex=False)

    def tell(index: int, code: int | None) -> None:
        with suppress(OSError):
            sweep.send((index, code))

    while True:
        # The sweep sends nothing more, so there is something to read only once it has hung up.
        if wait([sweep], 0):
            our_end.close()
        index = None if stops or our_end.closed else order.next()
        busy = sum(jobs[each].cores for each, *_ in running.values())
        has_room = index is not None and busy + jobs[index].cores <= cores and len(running) < _MOST_AT_ONCE
        if index is not None and (has_room or not running):
            inherited = (sweep, our_end) if _FORKS else ()
            process = context.Process(target=_run, args=(jobs[index], lifeline, inherited))
            process.start()
            running[process.sentinel] = index, process, time.monotonic()
            order.started(index)
            tell(index, None)
        elif not running:
            return
        elif (ready := wait([*running] if our_end.closed else [*running, sweep])[0]) is not sweep:
            index, process, began = running.pop(ready)
            process.join()
            order.ended(index, time.monotonic() - began)
            tell(index, process.exitcode)


def _run(job: Job, lifeline: Connection, inherited: Sequence[Connection]) -> None:
    take_stops(signal.SIG_DFL, signal.SIG_DFL)
    for connection in inherited:
        connection.close()
    write_output_to_log(job)
    threading.Thread(target=_stop_with_sweep, args=(lifeline,), daemon=True).start()
    try:
        code = 0 if carry_out(job) else 1
    except Interrupted as stop:
        print(f"Error: {stop}")
        code = 1
    os._exit(code)  # Threads that an env left running must not keep the process alive.


def _stop_with_sweep(lifeline: Connection) -> None:
    wait([lifeline])
    signal.raise_signal(signal.SIGTERM)  # On Windows, `os.kill` would end the process unsaved.
    time.sleep(SECONDS_TO_SAVE)
    os._exit(1)
