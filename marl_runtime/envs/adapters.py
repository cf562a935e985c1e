"""One way to play the three kinds of env: Parallel, turn-based AEC and Gymnasium tuples."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from types import MappingProxyType
from typing import Any, NamedTuple

import gymnasium
import numpy as np
from gymnasium import Space, spaces
from pettingzoo.utils.conversions import turn_based_aec_to_parallel_wrapper

from marl_runtime.envs import quirks
from marl_runtime.envs.contract import AgentID, VectorEnv
from marl_runtime.envs.values import Mismatch, describe, detached, idle_value
from marl_runtime.errors import UsageError

ByAgent = Mapping[AgentID, Any]


class Outcome(NamedTuple):
    """What one env returned, and which agents that is about. The dicts may hold other keys too."""

    present: Sequence[AgentID]
    """The live agents, and those that have just ended."""
    obs: ByAgent
    infos: ByAgent
    rewards: ByAgent = MappingProxyType({})
    terminated: Sequence[AgentID] = ()
    truncated: Sequence[AgentID] = ()


class Adapter(ABC):
    """One env, and the roll of its agents. The episode is over when `live` is empty."""

    turn_based = False

    def __init__(self, env: Any) -> None:
        self.env = env
        self.live: list[AgentID] = []
        self._gone: set[AgentID] = set()

    @property
    def movers(self) -> Sequence[AgentID]:
        """The agents whose actions the next step takes."""
        return self.live

    @property
    def possible_agents(self) -> list[AgentID]:
        agents = getattr(self.env, "possible_agents", None)
        return [] if agents is None else list(agents)

    @property
    def time_limit(self) -> int | None:
        return None

    def spaces_of(self, agent: AgentID) -> tuple[Space, Space]:
        return self.env.observation_space(agent), self.env.action_space(agent)

    @abstractmethod
    def reset(self, seed: int, options: dict[str, Any] | None) -> Outcome: ...

    @abstractmethod
    def step(self, actions: dict[AgentID, Any]) -> Outcome: ...

    def _begin(self, listed: Sequence[AgentID], obs: ByAgent, infos: ByAgent) -> Outcome:
        self.live, self._gone = list(listed), set()
        if not self.live:
            raise Mismatch("at least one agent in env.agents after reset()", "none")
        return Outcome(self.live, obs, infos)

    def _call_roll(
        self, listed: Sequence[AgentID], obs: ByAgent, terminations: ByAgent, truncations: ByAgent
    ) -> tuple[list[AgentID], Sequence[AgentID], Sequence[AgentID]]:
        """Update `live` after a step. Returns who is present, who has terminated and who was truncated.

        Envs differ in whether an ended agent stays in `listed` and in the dicts; it ends only once.
        One that leaves `listed` with no flag has terminated.
        """
        if listed == self.live and not any(terminations.values()) and not any(truncations.values()):
            return self.live, (), ()
        flagged = dict.fromkeys(
            a for flags in (terminations, truncations) for a, flag in flags.items() if flag
        )
        live = dict.fromkeys(agent for agent in listed if agent not in flagged)
        ended = dict.fromkeys(agent for agent in self.live if agent not in live)
        late = [agent for agent in flagged if agent in obs and agent not in self._gone]
        if late := [agent for agent in late if agent not in ended]:
            known = set(self.possible_agents)
            ended.update(dict.fromkeys(agent for agent in late if agent in known))
        self.live = list(live)
        self._gone.update(ended)
        terminated = [agent for agent in ended if terminations.get(agent) or agent not in flagged]
        return [*live, *ended], terminated, [agent for agent in ended if truncations.get(agent)]


class ParallelAdapter(Adapter):
    @property
    def time_limit(self) -> int | None:
        return quirks.known_time_limit(self.env)

    def reset(self, seed: int, options: dict[str, Any] | None) -> Outcome:
        quirks.forget_last_episode(self.env)
        result = self.env.reset(seed=seed, options=options)
        obs, infos = _dicts(result, 2, "reset() to return two dicts, (observations, infos)")
        return self._begin(self.env.agents, obs, infos)

    def step(self, actions: dict[AgentID, Any]) -> Outcome:
        if self._gone:
            # Some envs keep an ended agent listed, and then look up its action.
            for agent in self.env.agents:
                if agent not in actions:
                    actions[agent] = plain_action(idle_value(self.env.action_space(agent)))
        obs, rewards, terminations, truncations, infos = _dicts(
            self.env.step(actions),
            5,
            "step() to return five dicts, (observations, rewards, terminations, truncations, infos)",
        )
        present, terminated, truncated = self._call_roll(self.env.agents, obs, terminations, truncations)
        return Outcome(present, obs, infos, rewards, terminated, truncated)


class TurnAdapter(Adapter):
    """One move a step. Every live agent is observed, and paid on the step at which it earns."""

    turn_based = True

    @property
    def movers(self) -> Sequence[AgentID]:
        return [self.env.agent_selection] if self.live else []

    def reset(self, seed: int, options: dict[str, Any] | None) -> Outcome:
        env = self.env
        env.reset(seed=seed, options=options)
        return self._begin(env.agents, self._observe(env.agents), env.infos)

    def step(self, actions: dict[AgentID, Any]) -> Outcome:
        env = self.env
        env.step(actions[env.agent_selection])
        rewards, infos = dict(env.rewards), dict(env.infos)
        terminations, truncations = dict(env.terminations), dict(env.truncations)
        # Ended agents are observed before they are dismissed, live ones after: masks follow the turn.
        obs = self._observe([agent for agent in env.agents if terminations[agent] or truncations[agent]])
        if obs:
            self._dismiss_ended()
            infos.update(env.infos)
        obs.update(self._observe([agent for agent in env.agents if agent not in obs]))
        present, terminated, truncated = self._call_roll(env.agents, obs, terminations, truncations)
        return Outcome(present, obs, infos, rewards, terminated, truncated)

    def _observe(self, agents: Sequence[AgentID]) -> dict[AgentID, Any]:
        # `observe` may fill the same array for every agent.
        return {agent: detached(self.env.observe(agent)) for agent in agents}

    def _dismiss_ended(self) -> None:
        env = self.env
        for _ in range(len(env.agents) + 1):
            selected = env.agent_selection
            if not env.agents or not (env.terminations[selected] or env.truncations[selected]):
                return
            env.step(None)
        raise Mismatch("step(None) to remove an ended agent, as _was_dead_step does", f"agents {env.agents}")


class TupleAdapter(Adapter):
    """A Gymnasium env with one entry per agent in its Tuple spaces. Agents are named agent_0, agent_1..."""

    def __init__(self, env: gymnasium.Env) -> None:
        super().__init__(env)
        observation, action = env.observation_space, env.action_space
        tuples = isinstance(observation, spaces.Tuple) and isinstance(action, spaces.Tuple)
        if not tuples or len(observation.spaces) != len(action.spaces):  # type: ignore[attr-defined]
            raise UsageError(
                "A Gymnasium env needs Tuple observation and action spaces with one entry per agent, "
                f"found {observation} and {action}."
            )
        pairs = zip(observation.spaces, action.spaces, strict=True)  # type: ignore[attr-defined]
        self._spaces: dict[AgentID, Any] = {f"agent_{index}": pair for index, pair in enumerate(pairs)}
        self._idle = {agent: plain_action(idle_value(pair[1])) for agent, pair in self._spaces.items()}
        self._steps = 0

    @property
    def possible_agents(self) -> list[AgentID]:
        return list(self._spaces)

    @property
    def time_limit(self) -> int | None:
        limits = [getattr(self.env.unwrapped, name, None) for name in ("_max_episode_steps", "max_steps")]
        limits.append(self.env.spec and self.env.spec.max_episode_steps)
        return min((int(limit) for limit in limits if isinstance(limit, int) and limit > 0), default=None)

    def spaces_of(self, agent: AgentID) -> tuple[Space, Space]:
        return self._spaces[agent]

    def reset(self, seed: int, options: dict[str, Any] | None) -> Outcome:
        quirks.forget_last_episode(self.env)
        obs, info = self.env.reset(seed=seed, options=options)
        self._steps = 0
        return self._begin(self.possible_agents, self._each(obs, "observation"), self._all(info))

    def step(self, actions: dict[AgentID, Any]) -> Outcome:
        obs, reward, terminated, truncated, info = self.env.step(tuple((self._idle | actions).values()))
        self._steps += 1
        obs, rewards = self._each(obs, "observation"), self._each_or_all(reward, "reward")
        terminations, truncations = (
            self._each_or_all(terminated, "flag"),
            self._each_or_all(truncated, "flag"),
        )
        all_done = all(terminations.values()) and not any(truncations.values())
        if all_done and self._steps == self.time_limit and not quirks.solved_on_last_step(self.env):
            terminations, truncations = truncations, terminations
        present, *ends = self._call_roll(self.live, obs, terminations, truncations)
        return Outcome(present, obs, self._all(info), rewards, *ends)

    def _each(self, values: Any, what: str) -> dict[AgentID, Any]:
        if not hasattr(values, "__len__") or len(values) != len(self._spaces):
            raise Mismatch(f"one {what} for each of {len(self._spaces)} agents", describe(values))
        return dict(zip(self._spaces, values, strict=True))

    def _all(self, value: Any) -> dict[AgentID, Any]:
        return dict.fromkeys(self._spaces, value)

    def _each_or_all(self, value: Any, what: str) -> dict[AgentID, Any]:
        several = isinstance(value, list | tuple) or np.ndim(value) > 0
        return self._each(value, what) if several else self._all(value)


def adapt(env: Any) -> Adapter:
    """The adapter for whatever a scenario's factory returned."""
    if isinstance(env, turn_based_aec_to_parallel_wrapper):
        env = env.aec_env
    if isinstance(env, gymnasium.Env) and not callable(env.action_space):
        return TupleAdapter(env)
    playable = all(callable(getattr(env, name, None)) for name in ("reset", "step", "action_space"))
    if not playable or isinstance(env, VectorEnv):
        raise UsageError(
            "A scenario's factory must return a PettingZoo env, or one Gymnasium env with Tuple spaces, "
            f"found {describe(env)}."
        )
    quirks.repair(env)
    return TurnAdapter(env) if hasattr(type(env), "agent_iter") else ParallelAdapter(env)


def plain_action(action: Any) -> Any:
    """A discrete action as a Python int: some envs change a 0-d array in place, or hash the action."""
    scalar = isinstance(action, np.ndarray | np.generic) and action.ndim == 0 and action.dtype.kind in "iu"
    return int(action) if scalar else action


def _dicts(result: Any, count: int, expected: str) -> Any:
    if isinstance(result, tuple | list) and len(result) == count:
        for part in result:
            if not isinstance(part, dict) and not isinstance(part, Mapping):
                break
        else:
            return result
    raise Mismatch(expected, describe(result))
