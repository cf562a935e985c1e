"""Tells of a run as the old tools did: on the console, in `logs/` and `models/`, and to W&B."""

import json
import shlex
import time

from marl_runtime.cli.marlbenchmark.folders import link_models
from marl_runtime.cli.marlbenchmark.log_folder import LogFolder
from marl_runtime.cli.marlbenchmark.metric_names import (
    INDIVIDUAL_REWARDS,
    console_lines,
    individual_rewards,
    old_scalars,
)
from marl_runtime.cli.marlbenchmark.parsing import Flags
from marl_runtime.cli.marlbenchmark.wandb_log import FlagsWandB
from marl_runtime.runs.folder import write_text
from marl_runtime.runs.metrics import Record, read_metrics
from marl_runtime.terminal import text_console
from marl_runtime.training.display import Printer, headline, team_table
from marl_runtime.training.run import Run

TYPED_FLAGS = "flags.json"
_LEAST_SECONDS_PER_SUMMARY, _TRAINING_PER_SUMMARY = 10.0, 200
_SHOWN = (
    *("hidden", "activation", "rnn", "lr", "critic_lr", "gamma", "rollout_length", "epochs", "minibatches"),
    *("batch_size", "buffer_size", "warmup_steps", "updates_per_step", "tau", "target_interval"),
    *("normalize_rewards", "bootstrap_time_limits"),
)


class Reporter(Printer):
    def __init__(self, flags: Flags) -> None:
        self._flags = flags

    def show_plan(self, run: Run) -> None:
        rules = (
            "marlbenchmark's rules" if run.settings.scenario.startswith("mpe_original/") else "its own rules"
        )
        options = "".join(f", {key}={value}" for key, value in run.settings.env.items())
        print(f"{headline(run)}; on {run.settings.device}\nTask: {rules}{options}")
        text_console().print(team_table(run))
        policies: dict[str, list[str]] = {}
        for group in run.team.groups:
            values = group.settings.model_dump(mode="json")
            shown = ", ".join(f"{key}={json.dumps(values[key])}" for key in _SHOWN if key in values)
            policies.setdefault(shown or values["algo"], []).append(group.name)
        for shown, names in policies.items():
            print(f"Settings of {', '.join(names)}: {shown}", flush=True)

    def on_start(self, run: Run) -> None:
        print(f"Run folder: {run.folder.path}", flush=True)
        write_text(run.folder.path / TYPED_FLAGS, json.dumps(self._flags.typed, indent=1, default=str) + "\n")
        link_models(run.folder)
        self._logs = LogFolder(run.folder.path.absolute() / "logs")
        self._began, self._saved_at = time.time() - run.seconds, run.step
        self._catch_up(run)
        self._write_summary(run)
        self._wandb = FlagsWandB(self._flags, run)
        if self._flags.use_wandb:
            self._wandb.on_start(run)

    def on_log(self, run: Run, metrics: Record) -> None:
        flags = self._flags
        scalars = old_scalars(flags, run, metrics) | (individual_rewards(run) if flags.on_policy else {})
        self._logs.add(self._began + metrics["seconds"], run.step, scalars)
        self._wandb.on_log(run, scalars)
        print(*console_lines(flags, run, metrics), sep="\n", flush=True)
        unit = flags.episode_length * run.env.num_envs if flags.on_policy else 1
        if run.step - self._saved_at >= flags.save_interval * unit:
            run.save_last_policies()
            self._saved_at = run.step
        if run.seconds >= self._next_summary:
            self._write_summary(run)

    def on_end(self, run: Run) -> None:
        self._wandb.on_end(run)
        self._write_summary(run)
        if run.is_finished:
            print(f"Trained {run.step:,} steps in {run.seconds:.1f} s. Run folder: {run.folder.path}")
        else:
            command = shlex.join(["train_mpe", "--resume", str(run.folder.path)])
            print(f"Unlike `marl resume`, this keeps logs/ up to date: {command}", flush=True)

    def _catch_up(self, run: Run) -> None:
        """On resume, `metrics.jsonl` is the truth: it lacks no line, and has none past the checkpoint."""
        for record in read_metrics(run.folder.metrics):
            self._logs.add(
                self._began + record["seconds"], record["step"], old_scalars(self._flags, run, record)
            )
        for index in range(len(run.env.spec.agents)):
            key = f"agent{index}/{INDIVIDUAL_REWARDS}"
            for wall_time, step, value in self._logs.saved_points(key):
                if step <= run.step:
                    self._logs.add(wall_time, int(step), {key: value})

    def _write_summary(self, run: Run) -> None:
        began = run.seconds
        self._logs.write_summary()
        took = run.seconds - began
        self._next_summary = run.seconds + max(_LEAST_SECONDS_PER_SUMMARY, _TRAINING_PER_SUMMARY * took)
