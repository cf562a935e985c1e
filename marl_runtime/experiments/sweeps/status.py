"""What a person sees of a sweep: a line for each run that ends, under it the runs in progress."""

import json
import time
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, Self

from rich.console import Console, Group
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Column, Table

from marl_runtime.experiments.sweeps.jobs import Job, last_bytes
from marl_runtime.runs.folder import RunFolder

_STATES = ("finished", "failed", "running", "waiting")
_MOST_BARS = 16
_SECONDS_PER_REFRESH, _SECONDS_PER_LINE = 0.5, 30.0
_METRICS_TAIL = 1 << 15


class Status:
    def __init__(self, jobs: Sequence[Job], finished: Sequence[Job], console: Console) -> None:
        self._jobs, self._console = {job.name: job for job in jobs}, console
        self._states = dict.fromkeys(self._jobs, "waiting") | {job.name: "finished" for job in finished}
        self._live = Live(console=console, auto_refresh=False, transient=True)
        self._shown = time.monotonic()

    def __enter__(self) -> Self:
        if self._console.is_terminal:
            self._live.start()
        return self

    def __exit__(self, *exception: object) -> None:
        self._live.stop()

    def change(self, job: Job, state: str, detail: str = "") -> None:
        if self._states[job.name] == state:
            return
        self._states[job.name] = state
        if state == "finished":
            detail = _scores(_latest(job))
        if state in ("finished", "failed") or not self._console.is_terminal:
            style = "red" if state == "failed" else None
            self._console.print(f"{state:<9}{job.name}  {detail}".rstrip(), style=style, soft_wrap=True)

    def refresh(self) -> None:
        terminal = self._console.is_terminal
        if time.monotonic() - self._shown < (_SECONDS_PER_REFRESH if terminal else _SECONDS_PER_LINE):
            return
        self._shown = time.monotonic()
        if terminal:
            self._live.update(Group(self._bars(), self.counts()), refresh=True)
        else:
            self._console.print(self.counts(), soft_wrap=True)

    def counts(self) -> str:
        counted = Counter(self._states.values())
        return ", ".join(f"{counted[state]:,} {state}" for state in _STATES if counted[state])

    def _bars(self) -> Table:
        table = Table.grid(Column(overflow="fold"), padding=(0, 2))
        running = [self._jobs[name] for name, state in self._states.items() if state == "running"]
        for job in running[:_MOST_BARS]:
            latest = _latest(job)
            share = min(latest.get("step", 0) / job.config.run.steps, 1)
            table.add_row(job.name, ProgressBar(1, share, width=20), f"{share:4.0%}", _scores(latest))
        return table


def _latest(job: Job) -> dict[str, Any]:
    """The last value of each metric. It reads only the end of the log, which may be on a network disk."""
    latest: dict[str, Any] = {}
    for line in last_bytes(RunFolder(job.path).metrics, _METRICS_TAIL).splitlines():
        with suppress(ValueError, TypeError):  # The first and the last may be parts of lines.
            latest |= json.loads(line)
    return latest


def _scores(latest: dict[str, Any]) -> str:
    shown = {"seconds": "{:.0f} s", "return/mean": "return {:.2f}", "eval/return/mean": "eval {:.2f}"}
    return "  ".join(form.format(latest[key]) for key, form in shown.items() if key in latest)
