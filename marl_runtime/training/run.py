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
from marl_runtime.runs.checkpoints import save_checkpoint, set_damaged_aside
from marl_runtime.runs.folder import RunFolder, write_text
from marl_runtime.runs.metrics import MetricsLog, Record
from marl_runtime.runs.migrations import learning
from marl_runtime.runs.saved_team import save_policies
from marl_runtime.training.building import build_learners
from marl_runtime.training.evaluator import Evaluator
from marl_runtime.training.process import deferred_stops
from marl_runtime.training.runner import advance, start
from marl_runtime.training.streams import restore_streams, save_streams
from marl_runtime.training.training_returns import TrainingReturns

_MOST_AUTO_THREADS = 4
_TRAINING_PER_SAVE = 50  # Seconds of training for each second of saving.
_SECONDS_PER_TICK = 0.25


class Observer:
    """Is told how a run goes. It must not change the run."""

    def planned(self, run: "Run") -> None:
        """The team is built. A dry run ends here."""

    def started(self, run: "Run") -> None:
        """The run has its folder, and is about to step."""

    def ticked(self, run: "Run") -> None:
        """Called a few times a second."""

    def logged(self, run: "Run", record: Record) -> None:
        """`record` has been added to `metrics.jsonl`."""

    def stopped(self, run: "Run") -> None:
        """The run has ended, for whatever reason; `run.is_finished` tells."""


class Run:
    folder: RunFolder
    last_step: Step

    def __init__(self, plan: Plan, env: VectorEnv, team: Team, observers: Sequence[Observer]) -> None:
        self.plan, self.settings, self.team, self._observers = plan, plan.run, team, observers
        self.env = EpisodeStatistics(env, keep=0)
        self.device = torch.device(plan.run.device)
        threads = min(usable_cores(), _MOST_AUTO_THREADS) if plan.run.threads == "auto" else plan.run.threads
        threads = threads if self.device.type == "cpu" else 1
        self.duties = build_learners(
            team, Context(env.spec, env.num_envs, plan.run.steps, self.device, threads)
        )
        """Each learner, with the groups that it acts for."""
        self.learners = [learner for learner, _ in self.duties]
        self.step, self.is_finished = 0, False
        self.evaluator = Evaluator(plan.run, env.spec, team, self.device)
        self._returns = TrainingReturns(self.env)
        self._began = time.perf_counter()
        self._log_size: int | None = None

    @property
    def evaluation(self) -> Record:
        """The latest."""
        return self.evaluator.scores

    @property
    def seconds(self) -> float:
        """Spent on this run, earlier sittings included."""
        return time.perf_counter() - self._began

    def start(self, env_seed: int) -> None:
        """Either this or `restore` comes before `train`. Neither writes anything."""
        start(self.env, self.learners, env_seed)

    def train(self, folder: RunFolder) -> None:
        self.folder = folder
        with ExitStack() as cleanup, deferred_stops() as stops:
            self._log = cleanup.enter_context(closing(MetricsLog(folder, self._log_size or 0)))
            if self._log_size is None:
                self._save()
            else:
                set_damaged_aside(folder, self.step)
            for observer in self._observers:
                observer.started(self)
                cleanup.callback(observer.stopped, self)
            self._loop(stops)
            self._warn_of_untrained()
            result = {"step": self.step, "seconds": self.seconds, "actions": self.evaluator.manner.actions}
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

    def _loop(self, stops: list[int]) -> None:
        next_save, next_tick = self.seconds + self.settings.checkpoint_seconds, 0.0
        while self.step < self.settings.steps:
            self._advance()
            now = self.seconds
            if now >= next_tick:
                next_tick = now + _SECONDS_PER_TICK
                for observer in self._observers:
                    observer.ticked(self)
            if self.step < self.settings.steps and (stops or now >= next_save):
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
        self.last_step = advance(self.env, self.learners)
        self.step += self.env.num_envs
        self._returns.add(self.last_step)
        evaluates = bool(self.settings.eval_episodes) and self._is_due(self.settings.eval_interval)
        if evaluates or self._is_due(self.settings.log_interval):
            self._write_line(evaluates)

    def _is_due(self, interval: Any) -> bool:
        return self.step >= self.settings.steps or bool(interval and self.step % interval < self.env.num_envs)

    def _write_line(self, evaluates: bool) -> None:
        record = self._returns.line(self.step)
        for learner in self.learners:
            record |= {f"train/{name}": float(number) for name, number in learner.logged.items()}
        if bad := [name for name, number in record.items() if not math.isfinite(number)]:
            raise self._diverged(f"{bad[0]} is {record[bad[0]]}")
        if evaluates:
            record |= self.evaluator.evaluate(self.step, self._returns.has_seen_an_end)
        record = {"step": self.step, "seconds": round(self.seconds, 3)} | record
        self._log.write(record)
        for observer in self._observers:
            observer.logged(self, record)

    def _save(self) -> None:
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
            "streams": save_streams(self.device),
        }
        save_checkpoint(self.folder, self.step, state)

    def restore(self, folder: RunFolder, state: dict[str, Any]) -> None:
        try:
            self.step, self._log_size = state["step"], state["log_size"]
            self.evaluator.load_state_dict(state)
            self._returns.load_state_dict(state["returns"])
            for learner, saved in zip(self.learners, state["learners"], strict=True):
                learner.load_state_dict(
                    learning.learner_state(saved, learner) if state["format"] == 1 else saved
                )
        except (KeyError, ValueError, RuntimeError) as error:
            raise RunError(f"The checkpoint does not fit {folder.config}. Was it edited? {error}") from None
        if not self.env.restore(state["env"]):
            logging.getLogger("marl_runtime").warning(
                "%s does not repeat an episode from its seed and actions, so the run goes on with fresh "
                "episodes. It will differ from one that was never stopped. Whatever the env carries between "
                "episodes starts over too, unless it has state_dict and load_state_dict.",
                self.env.spec.name,
            )
            for learner in self.learners:
                learner.start(self.env.frame)
        restore_streams(state["streams"], self.device)
        self._began = time.perf_counter() - state["seconds"]

    def _diverged(self, symptom: str) -> RunError:
        return RunError(
            f"Training diverged by step {self.step:,}: {symptom}. The last checkpoint is from before that. "
            "Try a lower lr, or smaller rewards."
        )
