"""The launcher's program. It imports torch once and forks a fresh process for each run.

It builds no env and starts no thread, which makes forking safe here as it is not in the caller's process.
"""

import multiprocessing
import os
import pickle
import signal
import sys
import threading
import time
from contextlib import suppress
from multiprocessing.connection import Connection, wait
from typing import Any

import marl_runtime.training.api  # noqa: F401
from marl_runtime.errors import Interrupted
from marl_runtime.experiments.sweeps.backend import write_output_to_log
from marl_runtime.experiments.sweeps.jobs import SECONDS_TO_SAVE, Job, carry_out, without_seed
from marl_runtime.experiments.sweeps.order import Order

_FORKS = multiprocessing.get_context("fork")


def serve(events_file: int, cores: int) -> None:
    """Reads the jobs from stdin. Sends (index, None) when one starts and (index, exit code) when it ends."""
    events, lifeline = Connection(events_file, readable=False), os.dup(0)
    try:
        jobs: list[Job] = pickle.load(sys.stdin.buffer)
    except (EOFError, pickle.UnpicklingError):
        return  # The sweep died first.
    stops = []
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda received, _: stops.append(received))
    order = Order([without_seed(job.config) for job in jobs])
    running: dict[Any, tuple[int, Any, float]] = {}

    def tell(index: int, code: int | None) -> None:
        with suppress(BrokenPipeError):
            events.send((index, code))

    while True:
        index = None if stops or wait([lifeline], 0) else order.next()
        busy = sum(jobs[each].cores for each, *_ in running.values())
        if index is not None and (not running or busy + jobs[index].cores <= cores):
            process = _FORKS.Process(target=_run, args=(jobs[index], events, lifeline))
            process.start()
            running[process.sentinel] = index, process, time.monotonic()
            order.started(index)
            tell(index, None)
        elif running:
            index, process, began = running.pop(wait(list(running))[0])
            process.join()
            order.ended(index, time.monotonic() - began)
            tell(index, process.exitcode)
        else:
            break
    os._exit(0)  # Torch takes half a second to unload.


def _run(job: Job, events: Connection, lifeline: int) -> None:
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.SIG_DFL)
    events.close()
    write_output_to_log(job)
    threading.Thread(target=_stop_with_sweep, args=(lifeline,), daemon=True).start()
    try:
        code = 0 if carry_out(job) else 1
    except Interrupted as stop:
        print(f"Error: {stop}")
        code = 1
    os._exit(code)  # Threads that an env left running must not keep the process alive.


def _stop_with_sweep(lifeline: int) -> None:
    wait([lifeline])
    os.kill(os.getpid(), signal.SIGTERM)
    time.sleep(SECONDS_TO_SAVE)
    os.kill(os.getpid(), signal.SIGKILL)
