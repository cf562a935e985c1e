"""PettingZoo's turn-based AEC envs, played as its own `agent_iter` loop plays them."""

from collections.abc import Sequence
from typing import Any

from marl_runtime.envs.adapters.aec_rewards import RewardLedger
from marl_runtime.envs.adapters.base import Adapter, Outcome
from marl_runtime.envs.contract import AgentID
from marl_runtime.envs.values import Mismatch, detached

# A wrapper may play whole rounds inside step(None), so one agent can end several times between two moves.
_MOST_ENDS_PER_AGENT = 100


class AECAdapter(Adapter):
    """One move a step. An agent ends when `last()` says so, and every live agent is observed."""

    turn_based = True

    @property
    def movers(self) -> Sequence[AgentID]:
        return [self.env.agent_selection] if self.live else []

    def reset(self, seed: int, options: dict[str, Any] | None) -> Outcome:
        self.env.reset(seed=seed, options=options)
        self.live, self.ledger = [], RewardLedger(self.env)
        outcome = self._go_to_next_move()
        return self._begin(self.live, outcome.obs, outcome.infos)

    def step(self, actions: dict[AgentID, Any]) -> Outcome:
        self._move(actions[self.env.agent_selection])
        outcome = self._go_to_next_move()
        return outcome._replace(rewards=self.ledger.collect())

    def _move(self, action: Any) -> None:
        agent = self.env.agent_selection
        self.ledger.before_move(agent)
        self.env.step(action)
        self.ledger.after_move(agent, ended=action is None)

    def _go_to_next_move(self) -> Outcome:
        """Dismiss ended agents until a live one is selected."""
        env = self.env
        obs, infos, terminations, truncations = {}, {}, {}, {}
        dismissals_left = _MOST_ENDS_PER_AGENT * len(env.agents)
        while env.agents:
            agent = env.agent_selection
            seen, reward, terminations[agent], truncations[agent], info = env.last()
            self.ledger.settle(agent, reward)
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
                obs[agent], infos[agent] = detached(env.observe(agent)), env.infos.get(agent)
                # One that is back at once, as under MultiEpisodeEnv, plays on.
                terminations[agent] = truncations[agent] = False
        obs = {agent: seen for agent, seen in obs.items() if seen is not None}
        present, terminated, truncated = self._call_roll(env.agents, obs, terminations, truncations)
        return Outcome(present, obs, infos, terminated=terminated, truncated=truncated)
