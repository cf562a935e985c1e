"""`logs/` as tensorboardX laid it out: events in `<key>/<key>/` for each metric, and `summary.json`."""

import json
from contextlib import suppress
from pathlib import Path

from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.summary.writer.record_writer import RecordWriter

from marl_runtime.cli.marlbenchmark.metric_names import Scalars
from marl_runtime.runs.folder import write_text, writing

Points = list[list[float]]
"""Wall time, step and value."""
_EVENTS = "events.out.tfevents.0.marl"


class LogFolder:
    def __init__(self, path: Path) -> None:
        self._path, self._summary = path, path / "summary.json"
        self._points: dict[str, Points] = {}

    def saved_points(self, key: str) -> Points:
        """What `summary.json` has for a metric, even if the run has been moved since it was written."""
        with suppress(OSError, ValueError):
            for name, points in json.loads(self._summary.read_bytes()).items():
                if name.endswith(f"/{key}/{key}"):
                    return points
        return []

    def add(self, wall_time: float, step: int, scalars: Scalars) -> None:
        """A metric's first point replaces what an earlier launch wrote of it."""
        for key, value in scalars.items():
            path = self._folder(key) / _EVENTS
            event = Event(
                wall_time=wall_time, step=step, summary={"value": [{"tag": key, "simple_value": value}]}
            )
            with writing(path):
                if is_first := key not in self._points:
                    path.parent.mkdir(parents=True, exist_ok=True)
                # Opened for each point, since a hundred agents would use up the process's open files.
                with path.open("wb" if is_first else "ab") as file:
                    RecordWriter(file).write(event.SerializeToString())
            self._points.setdefault(key, []).append([wall_time, step, value])

    def write_summary(self) -> None:
        write_text(self._summary, json.dumps({str(self._folder(key)): x for key, x in self._points.items()}))

    def _folder(self, key: str) -> Path:
        return self._path / key / key
