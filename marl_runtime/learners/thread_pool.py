"""Threads that work through tasks which give rise to further tasks."""

import threading
from collections import deque
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from typing import TypeAlias

import torch

Work: TypeAlias = Callable[[], "list[Work]"]


class _Queue:
    def __init__(self, tasks: list[Work]) -> None:
        self._waiting, self._running, self._changed = deque(tasks), 0, threading.Condition()
        self._has_failed = False

    def work(self) -> None:
        """Take tasks until there are none and none can come."""
        try:
            while task := self._take():
                followers = task()
                with self._changed:
                    self._waiting += followers
                    self._running -= 1
                    # This thread takes the next one itself.
                    self._changed.notify(len(self._waiting) - 1 if self._waiting else 0)
        except BaseException:
            self._has_failed = True
            raise
        finally:
            with self._changed:
                self._changed.notify_all()

    def _take(self) -> Work | None:
        with self._changed:
            self._changed.wait_for(lambda: self._waiting or not self._running or self._has_failed)
            if self._has_failed or not self._waiting:
                return None
            self._running += 1
            return self._waiting.popleft()


class ThreadPool:
    """Unlike torch's own threads these sleep when idle, so runs that share cores do not slow each other."""

    def __init__(self, threads: int) -> None:
        """The calling thread is one of `threads`."""
        self.threads = threads
        self._pool = ThreadPoolExecutor(
            threads, "marl-sgd", torch.set_num_threads, (torch.get_num_threads(),)
        )

    def run(self, tasks: list[Work], alone: bool = False) -> None:
        """Returns when all are done. `alone` does them in the calling thread."""
        queue = _Queue(tasks)
        helpers = [
            self._pool.submit(queue.work) for _ in range(0 if alone else min(self.threads, len(tasks)) - 1)
        ]
        try:
            queue.work()
        finally:
            wait(helpers)
        for helper in helpers:
            helper.result()

    def close(self) -> None:
        self._pool.shutdown(cancel_futures=True)
