"""One run: it steps, logs, evaluates and saves, from the start or from a checkpoint."""

import json
import logging
import math
import signal
import time
from collections.abc import Sequence
from contextlib import ExitStack, closing
from typing import Any

import torch

from marl_runtime.config.plan import Plan
from marl_runtime.envs.contract import Step, VectorEnv
from marl_runtime.envs.wording import name_agents
from marl_runtime.envs.wrappers import EpisodeStatistics
from marl_runtime.errors import Interrupted, RunError
from marl_runtime.learners.base import Context
from marl_runtime.learners.team import Manner, Team
from marl_runtime.machine import usable_cores
from marl_runtime.runs.checkpoints import restore_learners, save_checkpoint, set_damaged_aside
from marl_runtime.runs.folder import RunFolder, write_text
from marl_runtime.runs.metrics import MetricsLog, Record
from marl_runtime.runs.saved_team import save_policies
from marl_runtime.training.building import build_learners
from marl_runtime.training.callbacks.base import Callback
from marl_runtime.training.callbacks.calling import CallbackList, SavedStates, call
from marl_runtime.training.callbacks.logged_values import LoggedValues
from marl_runtime.training.competition.self_play import SelfPlay
from marl_runtime.training.evaluator import Evaluator
from marl_runtime.training.process import deferred_stops
from marl_runtime.training.runner import advance, start
from marl_runtime.training.streams import restore_streams, save_streams
from marl_runtime.training.training_returns import TrainingReturns

_MOST_AUTO_THREADS = 16
_TRAINING_PER_SAVE = 50  # Seconds of training for each second of saving.


class Run:
    """What callbacks are given. They use `step`, `env`, `log`, `stop`, `team`, `settings` and `folder`."""

    folder: RunFolder
    last_step: Step | None = None

    def __init__(
        self, plan: Plan, env: VectorEnv, env_seed: int, team: Team, callbacks: Sequence[Callback]
    ) -> None:
        self.plan, self.settings, self.team, self._env_seed = plan, plan.run, team, env_seed
        self.env = EpisodeStatistics(env, keep=0)
        self.device = torch.device(plan.run.device)
        threads = min(usable_cores(), _MOST_AUTO_THREADS) if plan.run.threads == "auto" else plan.run.threads
        threads = threads if self.device.type == "cpu" else 1
        self.duties = build_learners(
            team, Context(env.spec, env.num_envs, plan.run.steps, self.device, threads)
        )
        """Each learner, with the groups that it acts for."""
        self.learners = [learner for learner, _ in self.duties]
        self.step, self.is_finished, self.stopped_early = 0, False, False
        self.evaluator = Evaluator(plan, team, self.device)
        self._self_play = SelfPlay(self.env, plan, team, self.device) if plan.run.self_play else None
        self._learners_env = self._self_play or self.env
        self._returns, self._logged = TrainingReturns(self.env), LoggedValues()
        self._callbacks, self._callback_states = CallbackList(callbacks), SavedStates()
        self._on_step, self._on_update = map(self._callbacks.having, ("on_step", "on_update"))
        self._began = time.perf_counter()
        self._log_size: int | None = None
        self._has_last_line = False

    @property
    def evaluation(self) -> Record:
        """The latest."""
        return self.evaluator.scores

    @property
    def seconds(self) -> float:
        """Spent on this run, earlier launches included."""
        return time.perf_counter() - self._began

    @property
    def is_over(self) -> bool:
        """No further step will be taken."""
        return self.stopped_early or self.step >= self.settings.steps

    def log(self, name: str, value: Any) -> None:
        """Write a number under `name` in the next line of `metrics.jsonl`."""
        self._logged.add(name, value)

    def stop(self) -> None:
        """End the run after this step. It evaluates, saves, and counts as finished."""
        if not self.is_over:
            self.stopped_early = True

    def start(self) -> None:
        """Either this or `restore` comes before `train`. Neither writes anything."""
        start(self._learners_env, self.learners, self._env_seed)

    def train(self, folder: RunFolder) -> None:
        self.folder = folder
        with ExitStack() as cleanup, deferred_stops() as stops:
            self._log = cleanup.enter_context(closing(MetricsLog(folder, self._log_size or 0)))
            if self._log_size is None:
                self._save(with_callbacks=False)  # Their state may be made only by `on_start`.
            else:
                set_damaged_aside(folder, self.step)
                folder.drop_policies_after(self.step)
            self._start_callbacks(cleanup)
            self._loop(stops)
            self._warn_of_untrained()
            result = {"step": self.step, "seconds": self.seconds, "actions": self.evaluator.manner.actions}
            result |= {"stopped_early": True} if self.stopped_early else {}
            if best := self.evaluator.standings.best:
                result["best_steps"] = {side: step for side, (_, step) in best.items()}
            result |= self.evaluator.standings.metrics
            write_text(
                folder.result, json.dumps(result | self.evaluation | self.evaluator.compared, indent=2) + "\n"
            )
            self.is_finished = True

    def save_last_policies(self) -> None:
        save_policies(self.folder, "last", self.team.weights(), self.evaluator.manner)

    def close(self) -> None:
        with ExitStack() as cleanup:
            cleanup.callback(self.evaluator.close)
            for learner in self.learners:
                cleanup.callback(learner.close)

    def _start_callbacks(self, cleanup: ExitStack) -> None:
        streams, changes = save_streams(self.device), self.env.outside_changes
        self._callbacks.start(self, self._callback_states, cleanup, self._write_leftovers)
        if self._has_last_line:
            self._logged.waiting.clear()  # Resuming a finished run adds nothing to its log.
        if self.step or self._has_last_line:
            restore_streams(streams, self.device)  # An unbroken run would not have called `on_start` here.
        elif self.env.outside_changes != changes:
            self.start()  # So that the change holds from the very first episodes.

    def _loop(self, stops: list[int]) -> None:
        next_save = self.seconds + self.settings.checkpoint_seconds
        if self.is_over and not self._has_last_line:
            self._write_line()
        while not self.is_over:
            self._advance()
            now = self.seconds
            if (stops or now >= next_save) and not self.is_over:
                self._save()
                wait = self.settings.checkpoint_seconds
                next_save = self.seconds + (wait and max(wait, _TRAINING_PER_SAVE * (self.seconds - now)))
                if stops:
                    message = f"Stopped by {signal.Signals(stops[0]).name} and saved at step {self.step:,}."
                    raise Interrupted(f"{message} To go on: marl resume {self.folder.path}", stops[0])
        self._save()

    def _warn_of_untrained(self) -> None:
        idle = [groups for learner, groups in self.duties if learner.learns and not learner.updates]
        if idle:
            logging.getLogger("marl_runtime").warning(
                "The run ended before the first update of %s, so those weights are as they began. "
                "Raise steps, or lower rollout_length and num_envs (PPO) or warmup_steps (off-policy).",
                name_agents([agent for groups in idle for group in groups for agent in group.agents]),
            )

    def _advance(self) -> None:
        updates = [learner.updates for learner in self.learners] if self._on_update else None
        advance(self._learners_env, self.learners, self._see_step)
        if updates and updates != [learner.updates for learner in self.learners]:
            self._call(self._on_update, "on_update")
        evaluates = self.settings.eval_episodes and self._is_due(self.settings.eval_interval)
        if evaluates or self._is_due(self.settings.log_interval):
            self._write_line()

    def _see_step(self, step: Step) -> None:
        self.last_step = step
        self.step += self.env.num_envs
        self._returns.add(self._self_play.played if self._self_play else step)
        self.evaluator.standings.observe(step)
        for callback in self._on_step:
            call(callback, "on_step", self, step)

    def _call(self, callbacks: Sequence[Callback], hook: str, record: Record | None = None) -> None:
        """Each gets a copy of `record`, with what those before it have logged."""
        for callback in callbacks:
            call(callback, hook, self, *([] if record is None else [self._logged.added_to(record)]))

    def _is_due(self, interval: Any) -> bool:
        return self.is_over or bool(interval and self.step % interval < self.env.num_envs)

    def _write_line(self) -> None:
        record = {"step": self.step, "seconds": round(self.seconds, 3)} | self._returns.line(self.step)
        for learner in self.learners:
            record |= {f"train/{name}": float(number) for name, number in learner.logged.items()}
        if bad := [name for name, number in record.items() if not math.isfinite(number)]:
            raise self._diverged(f"{bad[0]} is {record[bad[0]]}")
        evaluated = self._evaluate_if_due(record)
        self._call(self._callbacks.acting, "on_log", record)
        evaluated = evaluated or self._evaluate_if_due(record)  # `on_log` may have stopped the run.
        if evaluated and self.is_over:
            self.evaluator.compare()
        self._write(record, evaluated)

    def _evaluate_if_due(self, record: Record) -> bool:
        if not (self.settings.eval_episodes and self._is_due(self.settings.eval_interval)):
            return False
        record |= self.evaluator.evaluate(self.step, self._returns.has_seen_an_end)
        if self.settings.keep_policies:
            save_policies(self.folder, self.step, self.team.weights(), self.evaluator.manner)
        record["seconds"] = round(self.seconds, 3)
        self._call(self._callbacks.acting, "on_evaluation", record)
        return True

    def _write(self, record: Record, evaluated: bool = False) -> None:
        record, self._logged.waiting = self._logged.added_to(record), {}
        self._log.write(record)
        self._has_last_line = self.is_over
        for callback in self._callbacks.loggers:
            if evaluated:
                call(callback, "on_evaluation", self, dict(record))
            call(callback, "on_log", self, dict(record))
        if self.is_over and not self._has_last_line:  # A logger has stopped the run.
            self._write_line()

    def _write_leftovers(self) -> None:
        """What `on_end` logs gets a line of its own. It lies past the checkpoint, so a resume drops it."""
        if self.is_finished and self._logged.waiting:
            self._write({"step": self.step, "seconds": round(self.seconds, 3)})

    def _save(self, with_callbacks: bool = True) -> None:
        callbacks = self._callbacks.states() if with_callbacks else []
        weights = self.team.weights()
        finite = all(x.isfinite().all() for policy in weights.values() for x in policy.values())
        if not finite or not all(x.isfinite() for learner in self.learners for x in learner.logged.values()):
            raise self._diverged("a weight or a loss is not finite")
        manner, best = self.evaluator.manner, self.evaluator.best
        save_policies(self.folder, "last", weights, manner)
        save_policies(
            self.folder, "best", best.get("weights", weights), Manner(**best["manner"]) if best else manner
        )
        state = {
            "step": self.step,
            "seconds": self.seconds,
            "log_size": self._log.sync(),
            "returns": self._returns.state_dict(),
            **self.evaluator.state_dict(),
            "env": self.env.snapshot(),
            "learners": [learner.state_dict() for learner in self.learners],
            "self_play": self._self_play and self._self_play.state_dict(),
            "callbacks": callbacks,
            "logged": self._logged.waiting,
            "stopped_early_of": self.settings.steps if self.stopped_early else None,
            "streams": save_streams(self.device),
        }
        save_checkpoint(self.folder, self.step, state)

    def restore(self, folder: RunFolder, state: dict[str, Any]) -> None:
        try:
            self.step, self._log_size = state["step"], state["log_size"]
            self._callback_states, self._logged.waiting = state.get("callbacks", []), state.get("logged", {})
            self.stopped_early = state.get("stopped_early_of") == self.settings.steps
            self._has_last_line = self.is_over
            self.evaluator.load_state_dict(state)
            self._returns.load_state_dict(state["returns"])
            restore_learners(self.learners, state)
            if self._self_play:
                self._self_play.load_state_dict(state["self_play"])
        except (KeyError, ValueError, RuntimeError) as error:
            raise RunError(f"The checkpoint does not fit {folder.config}. Was it edited? {error}") from None
        if not self._learners_env.restore(state["env"]):
            logging.getLogger("marl_runtime").warning(
                "%s does not repeat an episode from its seed and actions, so the run goes on with fresh "
                "episodes. It will differ from one that was never stopped. Whatever the env carries between "
                "episodes starts over too, unless it has state_dict and load_state_dict.",
                self.env.spec.name,
            )
            for learner in self.learners:
                learner.start(self._learners_env.frame)
        restore_streams(state["streams"], self.device)
        self._began = time.perf_counter() - state["seconds"]

    def _diverged(self, symptom: str) -> RunError:
        return RunError(
            f"Training diverged by step {self.step:,}: {symptom}. The last checkpoint is from before that. "
            "Try a lower lr, or smaller rewards."
        )
