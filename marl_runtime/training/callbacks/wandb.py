"""Logging to W&B. Whatever goes wrong with it is one notice, since the run folder has every number anyway."""

import logging
import secrets
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from marl_runtime.config.files import read_settings
from marl_runtime.runs.folder import write_text
from marl_runtime.training.callbacks.base import Callback

if TYPE_CHECKING:
    from marl_runtime.training.run import Run

_ID_FILE = "wandb_id.txt"
_SECONDS_TO_START, _SECONDS_TO_FINISH = 20, 60


class WandB(Callback):
    """The options are those of `wandb.init`. W&B's environment variables fill in any that are left out."""

    is_logger = True
    advice = ""
    """Added to the notice that W&B has failed."""

    def __init__(
        self,
        project: str | None = None,
        entity: str | None = None,
        group: str | None = None,
        name: str | None = None,
        tags: Sequence[str] | str | None = None,
        notes: str | None = None,
        job_type: str | None = None,
        mode: str | None = None,
    ) -> None:
        labels = {"project": project, "entity": entity, "group": group, "name": name, "notes": notes}
        labels |= {"job_type": job_type, "mode": mode}
        self._options: dict[str, Any] = {key: str(text) for key, text in labels.items() if text is not None}
        if tags:
            self._options["tags"] = [str(tag) for tag in (tags if isinstance(tags, list | tuple) else [tags])]
        self._run: Any = None

    def config(self, run: "Run") -> dict[str, Any]:
        return read_settings(run.folder.config, of_run=True)

    def on_start(self, run: "Run") -> None:
        with self._forgiving():
            import wandb

            environment, folder = wandb.setup().settings, run.folder.path.resolve()
            mode = self._options.get("mode", environment.mode)
            if mode not in ("offline", "dryrun", "disabled") and not wandb.login(prompt=False, verify=False):
                raise PermissionError("not logged in; see `wandb login`")
            # A file, because a run that is killed before its next checkpoint must find its id too.
            if not (id_file := folder / _ID_FILE).exists():
                write_text(id_file, secrets.token_hex(8) + "\n")
            defaults: dict[str, Any] = {
                "project": environment.project or "marl-runtime",
                "group": environment.run_group or folder.parent.name,
                "name": environment.run_name or folder.name,
            }
            self._run = wandb.init(
                **defaults | self._options,
                id=id_file.read_text("utf-8").strip(),
                resume="allow",
                reinit="create_new",  # The caller may have a W&B run of its own.
                config=self.config(run),
                allow_val_change=True,  # A resume may raise `steps`.
                dir=folder,
                settings=wandb.Settings(init_timeout=_SECONDS_TO_START, finish_timeout=_SECONDS_TO_FINISH),
            )

    def on_log(self, run: "Run", metrics: dict[str, Any]) -> None:
        if self._run is not None:
            with self._forgiving():
                # The last step is left open for what `on_end` may add to it.
                self._run.log(metrics, step=run.step, commit=not run.is_over)

    def on_end(self, run: "Run") -> None:
        if self._run is not None:
            with self._forgiving():
                self._run.finish(exit_code=0 if run.is_finished else 1)
        self._run = None

    @contextmanager
    def _forgiving(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self._run, reason = None, " ".join(str(error).split())
            if isinstance(error, ImportError):
                reason += '; pip install ".[wandb]" installs it'
            logging.getLogger("marl_runtime").warning("Going on without W&B (%s).%s", reason, self.advice)
