"""PettingZoo's turn-based AEC envs, played as its own `agent_iter` loop plays them."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from gymnasium.utils.env_checker import data_equivalence

from marl_runtime.envs.adapters import quirks
from marl_runtime.envs.adapters.aec_rewards import RewardLedger
from marl_runtime.envs.adapters.base import Adapter, StepResult
from marl_runtime.envs.contract import AgentID
from marl_runtime.envs.values import Mismatch, detached, idle_value

# A wrapper may play whole rounds inside step(None), so one agent can end several times between two moves.
_MOST_ENDS_PER_AGENT = 100


class AECAdapter(Adapter):
    """One move a step. An agent ends when `last()` says so, and every live agent is observed."""

    turn_based = True

    @property
    def movers(self) -> Sequence[AgentID]:
        return [self.env.agent_selection] if self.live else []

    def reset(self, seed: int, options: dict[str, Any] | None) -> StepResult:
        quirks.forget_last_episode(self.env)
        self._reset(seed, options)
        self.live, self._ledger = [], RewardLedger(self.env)
        self._seen: dict[AgentID, Any] = {}
        outcome = self._go_to_next_move()
        return self._begin(self.live, outcome.obs, outcome.infos)

    def step(self, actions: dict[AgentID, Any]) -> StepResult:
        self._move(actions[self.env.agent_selection])
        outcome = self._go_to_next_move()
        self.reward_disagreement = self.reward_disagreement or self._ledger.disagreement
        return outcome._replace(rewards=dict.fromkeys(outcome.present, 0.0) | self._ledger.collect())

    def looking_is_harmless(self) -> bool:
        """Whether `observe` repeats what `last()` gave. It does not if it draws noise or empties an inbox."""
        agent = self.env.agent_selection
        return data_equivalence(self._seen.get(agent), detached(self.env.observe(agent)), exact=True)

    def _off_turn_view(self, agent: AgentID) -> Any:
        seen = None
        if self.observed_off_turn:
            # PettingZoo's loop never asks off turn, so an env need not be able to answer.
            with suppress(Exception):
                seen = detached(self.env.observe(agent))
        if seen is not None:
            return seen
        return self._seen[agent] if agent in self._seen else idle_value(self.spaces_of(agent)[0])

    def _move(self, action: Any) -> None:
        agent = self.env.agent_selection
        self._ledger.before_move(agent)
        self.env.step(action)
        self._ledger.after_move(agent, is_dismissal=action is None)

    def _go_to_next_move(self) -> StepResult:
        """Dismiss ended agents until a live one is selected."""
        env = self.env
        obs, infos, terminations, truncations = {}, {}, {}, {}
        dismissals_left = _MOST_ENDS_PER_AGENT * len(env.agents)
        while env.agents:
            agent = env.agent_selection
            seen, reward, terminations[agent], truncations[agent], info = env.last()
            self._ledger.settle(agent, reward)
            # The env may fill the same array, or the same dict, for every agent.
            obs[agent], infos[agent] = detached(seen), detached(info)
            if not (terminations[agent] or truncations[agent]):
                break
            if not dismissals_left:
                raise Mismatch(
                    "step(None) to remove an ended agent, as _was_dead_step does", f"agents {env.agents}"
                )
            dismissals_left -= 1
            self._move(None)
        for agent in env.agents:
            if agent != env.agent_selection:
                obs[agent], infos[agent] = self._off_turn_view(agent), env.infos.get(agent)
                # One that is back at once, as under MultiEpisodeEnv, plays on.
                terminations[agent] = truncations[agent] = False
        obs = {agent: seen for agent, seen in obs.items() if seen is not None}
        self._seen.update(obs)
        present, terminated, truncated = self._call_roll(env.agents, obs, terminations, truncations)
        return StepResult(present, obs, infos, terminated=terminated, truncated=truncated)
