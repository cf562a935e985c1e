"""Logging to W&B. Whatever goes wrong with it is one notice, since the run folder has every number anyway."""

import socket
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from marl_runtime.cli.marlbenchmark.folders import scenario_label
from marl_runtime.cli.marlbenchmark.metric_names import Scalars
from marl_runtime.cli.marlbenchmark.parsing import Flags, warn
from marl_runtime.training.run import Run

_SECONDS_TO_START, _SECONDS_TO_FINISH = 20, 60


class WandbLog:
    def __init__(self) -> None:
        self._run: Any = None

    def start(self, flags: Flags, run: Run) -> None:
        with self._forgiving():
            import wandb

            mode = wandb.setup().settings.mode
            if mode not in ("offline", "dryrun", "disabled") and not wandb.login(prompt=False, verify=False):
                raise PermissionError("not logged in; see `wandb login`")
            self._run = wandb.init(
                config=flags.as_dict(),
                project=flags.env_name,
                entity=flags.user_name,
                group=scenario_label(run.settings.scenario),
                name=f"{flags.algorithm_name}_{flags.experiment_name}_seed{run.settings.seed}",
                notes=socket.gethostname(),
                job_type="training",
                dir=run.folder.path,
                settings=wandb.Settings(init_timeout=_SECONDS_TO_START, finish_timeout=_SECONDS_TO_FINISH),
            )

    def add(self, step: int, scalars: Scalars) -> None:
        if self._run is not None:
            with self._forgiving():
                self._run.log(scalars, step=step, commit=True)

    def finish(self, succeeded: bool) -> None:
        if self._run is not None:
            with self._forgiving():
                self._run.finish(exit_code=0 if succeeded else 1)

    @contextmanager
    def _forgiving(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self._run = None
            warn("Going on without W&B (%s). --use_wandb turns it off.", " ".join(str(error).split()))
