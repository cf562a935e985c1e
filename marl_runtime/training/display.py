"""What a person sees of a run: the team's table, then a progress bar, or plain lines off a terminal."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence

from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn
from rich.table import Column, Table

from marl_runtime.envs.contract import AgentID, Step
from marl_runtime.envs.wording import brief_space, name_agents
from marl_runtime.learners.team import Manner
from marl_runtime.runs.metrics import Record
from marl_runtime.terminal import text_console
from marl_runtime.training.callbacks.base import Callback
from marl_runtime.training.run import Run

_SECONDS_PER_REFRESH, _SECONDS_PER_LINE = 0.25, 5.0
_MOST_SHOWN = 12


def team_table(run: Run) -> Table:
    titles = ("agents", "observation", "action", "policy", "algo", "learner", "parameters")
    table = Table(*(Column(title, overflow="fold") for title in titles), box=None, pad_edge=False)
    for number, (learner, groups) in enumerate(run.duties, 1):
        for group in groups:
            algo, policy = group.settings.algo, group.network
            table.add_row(
                name_agents(list(group.agents)),
                brief_space(group.observation_space),
                brief_space(group.action_space),
                group.name,
                algo,
                f"{type(learner).__name__} {number}" if learner.learns else "none",
                f"{sum(x.numel() for x in policy.parameters()) if policy else 0:,}",
            )
    return table


def headline(run: Run) -> str:
    env, settings = run.env, run.settings
    workers = "with 1 worker" if env.workers == 1 else f"on {env.workers} workers"
    where = "compiled" if env.spec.compiled else workers if env.workers else "in process"
    parts = [f"{env.num_envs:,} envs, {where}", f"{settings.steps:,} steps", f"seed {settings.seed}"]
    parts += [f"self-play between {name_agents(list(run.plan.sides))}"] * settings.self_play
    presets = dict.fromkeys(getattr(agent, "preset", None) for agent in run.plan.agents.values())
    return f"{env.spec.name}: " + "; ".join(parts + [f"preset {name}" for name in presets if name])


def _standings_lines(run: Run) -> Iterator[str]:
    standings = run.evaluator.standings
    metrics = standings.metrics
    for side in standings.rated if metrics else ():
        parts = [f"{side}: rating {metrics[f'eval/rating/{side}']:.0f}"]
        for kind, opponents in (("random", "random play"), ("past", "past policies")):
            if f"eval/vs_{kind}/return/{side}" in metrics:
                won, drawn, lost = (
                    metrics[f"eval/vs_{kind}/{x}_rate/{side}"] for x in ("win", "draw", "loss")
                )
                parts.append(f"won {won:.0%}, drew {drawn:.0%} and lost {lost:.0%} against {opponents}")
        yield "; ".join(parts)


class Printer(Callback, ABC):
    """Tells a person how one launch goes. It is no setting of the run, so the run does not record it."""

    is_logger = True

    @abstractmethod
    def show_plan(self, run: Run) -> None:
        """The team is built. A dry run ends here."""


class Display(Printer):
    def __init__(self) -> None:
        self._console = text_console()
        self._bar = Progress(
            BarColumn(20),
            TaskProgressColumn(),
            TimeRemainingColumn(elapsed_when_finished=True),
            TextColumn("{task.description}", markup=False),
            console=self._console,
            auto_refresh=False,
            disable=not self._console.is_terminal,
        )
        self._latest: Record = {}
        self._last_line = self._last_refresh = -math.inf

    def show_plan(self, run: Run) -> None:
        self._console.print(headline(run), style="bold", soft_wrap=True)
        self._console.print(team_table(run))

    def on_start(self, run: Run) -> None:
        going_on = f", going on from step {run.step:,}" if run.step else ""
        self._console.print(f"Run folder: {run.folder.path}{going_on}", soft_wrap=True)
        self._task = self._bar.add_task("", total=run.settings.steps, completed=run.step)
        self._last_line = run.seconds
        self._bar.start()

    def on_step(self, run: Run, step: Step) -> None:
        if run.seconds - self._last_refresh >= _SECONDS_PER_REFRESH:
            self._refresh(run)

    def _refresh(self, run: Run) -> None:
        self._last_refresh = run.seconds
        self._bar.update(self._task, completed=run.step, description=self._status(run), refresh=True)
        if self._bar.disable and run.seconds - self._last_line >= _SECONDS_PER_LINE:
            self._last_line = run.seconds
            self._console.print(f"{run.seconds:.0f} s  {self._status(run)}", soft_wrap=True)

    def on_log(self, run: Run, metrics: Record) -> None:
        self._latest |= metrics

    def on_end(self, run: Run) -> None:
        if not self._bar.disable:
            self._refresh(run)
            self._bar.stop()
        if not run.is_finished:
            return
        early = " A callback stopped the run." * run.stopped_early
        self._console.print(f"Trained {run.step:,} steps in {run.seconds:.1f} s.{early}")
        if scores := run.evaluation:
            names = ["mean", "team", *run.env.spec.agents[:_MOST_SHOWN]]
            listed = ", ".join(f"{name} {scores[f'eval/return/{name}']:.2f}" for name in names)
            manner, episodes = run.evaluator.manner, f"{run.settings.eval_episodes:,} episodes"
            episodes += f" of {manner.cut:,} steps" if manner.cut else ""
            self._console.print(
                f"{manner.actions.capitalize()} return over {episodes}: {listed}", soft_wrap=True
            )
            if infos := [f"{name} {x:.3g}" for name, x in scores.items() if name.startswith("eval/info/")]:
                self._console.print(", ".join(infos[:_MOST_SHOWN]), soft_wrap=True)
            other = Manner(not manner.greedy).actions
            if compared := run.evaluator.compared:
                listed = ", ".join(f"{name} {compared[f'eval/{other}/return/{name}']:.2f}" for name in names)
                self._console.print(f"With {other} actions instead: {listed}", soft_wrap=True)
            for line in _standings_lines(run):
                self._console.print(line, soft_wrap=True)

    def _status(self, run: Run) -> str:
        parts = [f"step {run.step:,}", f"{run.step / run.seconds:,.0f} steps/s"]
        if sides := run.evaluator.standings.rated:
            return "  ".join(parts + [self._side_status(name, agents) for name, agents in sides.items()])
        training = (
            {"return/mean": "return"}
            if "return/mean" in self._latest
            else {"reward_rate/mean": "reward/step"}
        )
        shown = training | {"eval/return/mean": "eval"}
        return "  ".join(
            parts + [f"{name} {self._latest[key]:.2f}" for key, name in shown.items() if key in self._latest]
        )

    def _side_status(self, name: str, agents: Sequence[AgentID]) -> str:
        """The mean return of opposed sides says nothing."""
        returns = [self._latest[key] for agent in agents if (key := f"return/{agent}") in self._latest]
        rating = self._latest.get(f"eval/rating/{name}")
        shown = [f"return {sum(returns) / len(returns):.2f}"] if returns else []
        return f"{name}: {', '.join(shown + ([] if rating is None else [f'rating {rating:.0f}']))}"
