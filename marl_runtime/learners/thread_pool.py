"""Threads that work through tasks which give rise to further tasks."""

from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeAlias

import torch

Work: TypeAlias = Callable[[], "list[Work]"]


class ThreadPool:
    """Unlike torch's own threads these sleep when idle, so runs that share cores do not slow each other."""

    def __init__(self, threads: int) -> None:
        self._threads = threads
        self._pool = ThreadPoolExecutor(threads, "crew", torch.set_num_threads, (torch.get_num_threads(),))

    def run(self, tasks: list[Work], alone: bool = False) -> None:
        """Returns when all are done. `alone` does them in the calling thread."""
        if alone or self._threads == 1:
            waiting = deque(tasks)
            while waiting:
                waiting += waiting.popleft()()
            return
        futures: deque[Future[None]] = deque()

        def work(task: Work) -> None:
            for follower in task():
                futures.append(self._pool.submit(work, follower))

        work(lambda: tasks)
        while futures:
            # Waiting for the newest spares this thread a wake-up for each of the others.
            futures.pop().result()

    def close(self) -> None:
        self._pool.shutdown(cancel_futures=True)
