"""Waiting for a message that is about to come."""

import os
import selectors
import time
from typing import Any

Selector = getattr(selectors, "PollSelector", selectors.SelectSelector)
_give_way = getattr(os, "sched_yield", lambda: None)
_SECONDS_AWAKE = 0.002


def ready_soon(selector: Any) -> list[Any]:
    """The selector's events, if some come within moments. Any other process may have the core meanwhile.

    A process that sleeps takes up to 100 microseconds to wake, and is often woken on a core that is busy.
    """
    deadline = time.perf_counter() + _SECONDS_AWAKE
    while not (events := selector.select(0)) and time.perf_counter() < deadline:
        _give_way()
    return events
