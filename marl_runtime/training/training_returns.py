"""What the agents earned and reported in training since the last line of the log."""

from typing import Any

import numpy as np

from marl_runtime.envs.contract import Step
from marl_runtime.envs.info_metrics import InfoValues, LastInfos
from marl_runtime.envs.wrappers import EpisodeStatistics
from marl_runtime.runs.metrics import Record, return_metrics
from marl_runtime.training.evaluation import LONGEST_EPISODE


class TrainingReturns:
    """At the start of a run the episodes that have ended are the short ones. So the first returns wait
    until every env has ended an episode, and count equally many of each env."""

    def __init__(self, env: EpisodeStatistics) -> None:
        self._env, self._agents = env, env.spec.agents
        self._totals = np.zeros(len(self._agents) + 2)  # Returns, steps, episodes.
        self._by_round: np.ndarray | None = self._totals[None].copy()
        """Until the first returns are logged: the totals of the envs' first episodes, their second, ..."""
        self._rounds = np.zeros(env.num_envs, np.int64)
        self._paid = np.zeros(len(self._agents) + 1)  # Rewards, steps.
        self._last_infos = LastInfos(env.spec, env.num_envs)
        self._info_totals: dict[str, np.ndarray] = {}
        """By name, (rounds, 2): the sum and the number of values. After the first returns, all is round 0."""
        self.has_seen_an_end = False

    def add(self, step: Step) -> None:
        if self._env.spec.max_steps is None:
            self._paid += [*(step.rewards[agent].sum(dtype=float) for agent in self._agents), len(step.ended)]
        infos = self._last_infos.add(step)
        if not (finished := self._env.finished):
            return
        self.has_seen_an_end = True
        self._add_infos(infos, finished.envs)
        self._totals += [*finished.returns.sum(0), finished.steps.sum(), len(finished.envs)]
        if self._by_round is not None:
            rounds = self._rounds[finished.envs]
            if rounds.max() == len(self._by_round):
                self._by_round = np.concatenate([self._by_round, np.zeros_like(self._by_round)])
            rows = np.column_stack([finished.returns, finished.steps, np.ones(len(rounds))])
            np.add.at(self._by_round, rounds, rows)
            self._rounds[finished.envs] += 1

    def line(self, step: int) -> Record:
        """The metrics for a line at `step`. The next line starts afresh."""
        return self._returns(step) | self._rates()

    def state_dict(self) -> dict[str, Any]:
        return {
            "totals": self._totals,
            "by_round": self._by_round,
            "rounds": self._rounds,
            "paid": self._paid,
            "last_infos": self._last_infos.state_dict(),
            "info_totals": self._info_totals,
            "has_seen_an_end": self.has_seen_an_end,
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._totals[:], self._rounds[:], self._paid[:] = state["totals"], state["rounds"], state["paid"]
        self._by_round = None if state["by_round"] is None else state["by_round"].copy()
        self.has_seen_an_end = state["has_seen_an_end"]
        self._last_infos.load_state_dict(state.get("last_infos", {}))
        self._info_totals = dict(state.get("info_totals", {}))

    def _add_infos(self, infos: InfoValues, envs: np.ndarray) -> None:
        for name, values in infos.items():
            known = np.isfinite(values)
            rounds = self._rounds[envs[known]] * (self._by_round is not None)
            earlier = self._info_totals.get(name, np.zeros((1, 2)))
            totals = np.column_stack([np.bincount(rounds, x, len(earlier)) for x in (values[known], None)])
            totals[: len(earlier)] += earlier
            self._info_totals[name] = totals

    def _returns(self, step: int) -> Record:
        counted, rounds = self._totals, 1
        if self._by_round is not None:
            rounds = self._rounds.min()
            counted = self._by_round[:rounds].sum(0)
            may_never_end = self._env.spec.max_steps is None and step > LONGEST_EPISODE * self._env.num_envs
            if not counted[-1] and not may_never_end:
                return {}
            self._by_round = None
        episodes, self._totals = int(self._totals[-1]), np.zeros_like(self._totals)
        infos = {name: totals[:rounds].sum(0) for name, totals in sorted(self._info_totals.items())}
        self._info_totals = {}
        if not counted[-1]:
            return {}
        means = counted / counted[-1]
        record = {"episodes": episodes} | return_metrics(self._agents, means[:-2], means[-2])
        return record | {
            f"info/{name}": float(total / count) for name, (total, count) in infos.items() if count
        }

    def _rates(self) -> Record:
        if not self._paid[-1]:
            return {}
        rates, self._paid = self._paid[:-1] / self._paid[-1], np.zeros_like(self._paid)
        named = {"mean": rates.mean(), "team": rates.sum()} | dict(zip(self._agents, rates, strict=True))
        return {f"reward_rate/{name}": float(rate) for name, rate in named.items()}
