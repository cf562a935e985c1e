"""A run's log: `metrics.jsonl`, and the same numbers as TensorBoard events."""

import json
import os
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.summary.writer.record_writer import RecordWriter

from marl_runtime.envs.contract import AgentID
from marl_runtime.errors import RunError
from marl_runtime.runs.folder import RunFolder, reading, replacing, writing

Record = dict[str, Any]


def return_metrics(agents: Sequence[AgentID], returns: np.ndarray, length: float, prefix: str = "") -> Record:
    """From each agent's mean return, (N,)."""
    record = {"return/mean": returns.mean(), "return/team": returns.sum(), "episode_length": length}
    record |= {f"return/{agent}": value for agent, value in zip(agents, returns, strict=True)}
    return {prefix + key: float(value) for key, value in record.items()}


def read_metrics(path: Path) -> list[Record]:
    """Every whole line. A run that is being written, or was killed, may end in half of one."""
    try:
        *lines, _ = path.read_bytes().split(b"\n")
        return [json.loads(line) for line in lines if line.strip()]
    except FileNotFoundError:
        return []
    except (OSError, ValueError) as error:
        raise RunError(f"Cannot read {path}: {error}") from None


class MetricsLog:
    def __init__(self, folder: RunFolder, size: int) -> None:
        """Keeps the first `size` bytes: later lines came after the checkpoint, and will be written again."""
        self._path = folder.metrics
        with writing(self._path):
            kept = self._path.read_bytes()[:size] if size and self._path.exists() else b""
            # A copy of a run, or a power cut, may have left the file shorter, and ending in half a line.
            with replacing(self._path) as file:
                file.write(kept[: kept.rfind(b"\n") + 1])
            self._lines = self._path.open("ab")
            folder.events.unlink(missing_ok=True)
            self._events = RecordWriter(folder.events.open("xb"))
        with reading(self._path), writing(self._path):
            earlier = read_metrics(self._path)
            self._began = time.time() - (earlier[-1]["seconds"] if earlier else 0)
            self._write_event(file_version="brain.Event:2", wall_time=self._began)
            for record in earlier:
                self._write_scalars(record)

    def write(self, record: Record) -> None:
        with writing(self._path):
            self._lines.write(json.dumps(record).encode() + b"\n")
            self._lines.flush()
            self._write_scalars(record)

    def sync(self) -> int:
        """Put the lines on disk, and return their size."""
        with writing(self._path):
            os.fsync(self._lines.fileno())
            return self._path.stat().st_size

    def close(self) -> None:
        for file in (self._lines, self._events):
            with suppress(OSError):  # Every write was flushed, so this could only repeat its error.
                file.close()

    def _write_scalars(self, record: Mapping[str, Any]) -> None:
        values = [{"tag": key, "simple_value": value} for key, value in record.items() if key != "step"]
        self._write_event(
            step=record["step"], wall_time=self._began + record["seconds"], summary={"value": values}
        )

    def _write_event(self, **fields: Any) -> None:
        self._events.write(Event(**fields).SerializeToString())
        self._events.flush()
