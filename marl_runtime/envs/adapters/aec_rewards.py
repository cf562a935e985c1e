"""What an AEC env has paid. It keeps two accounts, `rewards` and `last()`, and they do not always agree."""

import math
from collections import defaultdict
from collections.abc import Mapping
from typing import Any

from marl_runtime.envs.contract import AgentID
from marl_runtime.envs.values import Mismatch, as_numbers
from marl_runtime.errors import EnvError

_ROUNDING = 1e-5


class RewardLedger:
    """The rewards of one episode.

    They are read from `rewards` after each move, which says when they were earned. At each agent's turn
    they are made up to what `last()` gives, which is what PettingZoo's loop counts. `last()` is overruled
    only while it is plainly broken: it has given the episode's running total every time, or is never filled.
    """

    def __init__(self, env: Any) -> None:
        self._env = env
        self.disagreement: str | None = None
        """The first time that the two accounts differed, in words."""
        self._due: dict[AgentID, float] = defaultdict(float)
        self._since_move: dict[AgentID, float] = defaultdict(float)
        self._listed_since_move: dict[AgentID, float] = defaultdict(float)
        """Like `_since_move`, with stale entries of `rewards` too."""
        self._totals: dict[AgentID, float] = defaultdict(float)
        self._last_is_running_total = self._last_is_unused = True
        self._volume = 0.0

    def before_move(self, agent: AgentID) -> None:
        self._since_move[agent] = self._listed_since_move[agent] = 0.0
        self._dict_before = self._env.rewards
        self._rewards_before = _numbers(self._dict_before)
        self._pending_before = self._pending()

    def after_move(self, mover: AgentID, ended: bool) -> None:
        pending = self._pending()
        self._last_is_unused = self._last_is_unused and not any(pending.values())
        for agent, reward in _numbers(self._env.rewards).items():
            if reward:
                self._volume += abs(reward)
                self._listed_since_move[agent] += reward
                unbooked = 0.0 if agent == mover and not ended else self._pending_before.get(agent)
                if not (pending.get(agent) == unbooked and self._is_left_over(agent, reward, ended)):
                    self._pay(agent, reward)

    def settle(self, agent: AgentID, reward: Any) -> None:
        """Take in what `last()` gives `agent` at its turn."""
        given = _number(agent, reward)
        self._last_is_unused = self._last_is_unused and not given
        self._last_is_running_total = self._last_is_running_total and self._same(given, self._totals[agent])
        if not self._same(given, self._since_move[agent]) and not self._last_is_overruled:
            self._pay(agent, given - self._since_move[agent])
        if not self._same(given, listed := self._listed_since_move[agent]) and self.disagreement is None:
            self.disagreement = (
                f"last() gave agent {agent!r} {given:g} where env.rewards added up to {listed:g} since its "
                f"move before. Training counts {'env.rewards' if self._last_is_overruled else 'last()'}"
            )

    def collect(self) -> dict[AgentID, float]:
        """What has been earned since the last call."""
        due, self._due = self._due, defaultdict(float)
        return due

    @property
    def _last_is_overruled(self) -> bool:
        return self._last_is_running_total or self._last_is_unused

    def _is_left_over(self, agent: AgentID, reward: float, ended: bool) -> bool:
        """Whether an entry of `rewards` that `last()` will not show is one that an earlier move left."""
        if reward != self._rewards_before.get(agent):
            return False
        if ended:
            return True
        if agent in self._env.agents:
            return not self._last_is_unused
        return self._env.rewards is self._dict_before

    def _pay(self, agent: AgentID, reward: float) -> None:
        self._due[agent] += reward
        self._since_move[agent] += reward
        self._totals[agent] += reward

    def _pending(self) -> dict[AgentID, float]:
        return _numbers(getattr(self._env, "_cumulative_rewards", {}))

    def _same(self, first: float, second: float) -> bool:
        # Sums that cancel keep the rounding of their terms.
        return math.isclose(first, second, rel_tol=_ROUNDING, abs_tol=1e-12 * self._volume)


def _numbers(rewards: Mapping[AgentID, Any]) -> dict[AgentID, float]:
    return {agent: _number(agent, reward) for agent, reward in rewards.items()}


def _number(agent: AgentID, reward: Any) -> float:
    try:
        return float(reward if isinstance(reward, float | int) else as_numbers(reward, ()))
    except Mismatch as error:
        raise EnvError(f"reward of agent {agent!r}: {error}.") from None
