"""What can be learned about an env by watching random play."""

import time
from collections import defaultdict

import numpy as np
from gymnasium import spaces

from marl_runtime.envs.contract import AgentID, Frame, Step, VectorEnv
from marl_runtime.envs.entities import EntityTable
from marl_runtime.envs.info_metrics import LastInfos
from marl_runtime.envs.sampling import sample_actions
from marl_runtime.envs.trees import leaves
from marl_runtime.envs.values import split
from marl_runtime.envs.vector.action_log import fingerprint


class Trial:
    """Up to `steps` random steps from `seed`, cut short after `seconds`."""

    def __init__(self, env: VectorEnv, seed: int, steps: int, seconds: float = np.inf) -> None:
        self.spec = env.spec
        self.trace: list[str] = []
        """A fingerprint of the first frame and of each step."""
        self.seconds_stepping = 0.0
        self.out_of_bounds: dict[AgentID, str] = {}
        self.seen: dict[AgentID, set[str]] = defaultdict(set)
        """Fingerprints of up to two different observations of each agent that has been alive."""
        self.paid = False
        self.paid_alike = True
        """On every step, all agents that were present got the same reward."""
        self.ended_early: set[AgentID] = set()
        self.endings: list[tuple[int, bool]] = []
        """For each finished episode its length, and whether anyone was truncated at its end."""
        self.infos: dict[str, list[float]] = defaultdict(list)
        """By name, the value of each finished episode's last infos."""
        self._last_infos = LastInfos(env.spec, env.num_envs)
        self._lengths = np.zeros(env.num_envs, int)
        rng, deadline = np.random.default_rng(seed), time.perf_counter() + seconds
        env.reset(seed=seed)
        self._alive = np.array([env.frame.alive[agent] for agent in env.spec.agents])
        self.trace.append(fingerprint(self._watch_frame(env.frame)))
        while self.steps < steps and (not self.steps or time.perf_counter() < deadline):
            actions = sample_actions(env, rng)
            start = time.perf_counter()
            step = env.step(actions)
            self.seconds_stepping += time.perf_counter() - start
            self._watch_step(step)

    @property
    def steps(self) -> int:
        return len(self.trace) - 1

    def _watch_step(self, step: Step) -> None:
        arrays = self._watch_frame(step.reached)
        if step.current is not step.reached:
            arrays += self._watch_frame(step.current)
        self.trace.append(fingerprint([*arrays, *step.rewards.values(), step.ended]))
        self.paid = self.paid or any(reward.any() for reward in step.rewards.values())
        self._watch_team(step)
        for name, values in self._last_infos.add(step).items():
            self.infos[name].extend(values)
        self._lengths += 1
        for index in np.flatnonzero(step.ended):
            truncated = any(flags[index] for flags in step.truncations.values())
            self.endings.append((int(self._lengths[index]), truncated))
            self._lengths[index] = 0

    def _watch_team(self, step: Step) -> None:
        agents = self.spec.agents
        rewards = np.array([step.rewards[agent] for agent in agents])
        # One that has only just joined has not earned anything yet.
        played = self._alive & np.array([step.reached.alive[agent] for agent in agents])
        highest = rewards.max(axis=0, where=played, initial=-np.inf)
        self.paid_alike = self.paid_alike and bool(np.all(rewards == highest, where=played))
        self.ended_early.update(agent for agent in agents if (step.terminations[agent] & ~step.ended).any())
        self._alive = np.array([step.current.alive[agent] for agent in agents])

    def _watch_frame(self, frame: Frame) -> list[np.ndarray]:
        """Note what the frame shows, and return its observations' leaves."""
        arrays = []
        for agent, space in self.spec.observation_spaces.items():
            own, alive = leaves(space, frame.obs[agent]), frame.alive[agent]
            arrays += own
            for index in np.flatnonzero(alive):
                if len(self.seen[agent]) < 2:
                    self.seen[agent].add(fingerprint(leaf[index] for leaf in own))
            for path, leaf, batch in split(space, frame.obs[agent]):
                if isinstance(leaf, spaces.Box) and agent not in self.out_of_bounds:
                    self._watch_bounds(agent, path, leaf, batch[alive])
        return arrays

    def _watch_bounds(self, agent: AgentID, path: str, box: spaces.Box, batch: np.ndarray) -> None:
        outside = (batch < box.low) | (batch > box.high)
        if isinstance(box, EntityTable):
            outside &= box.valid(batch)[..., None]
        if outside.any():
            row, *position = np.argwhere(outside)[0].tolist()
            at = tuple(position)
            self.out_of_bounds[agent] = (
                f"observation{path}{position or ''} was {batch[row][at]:g}, "
                f"outside [{box.low[at]:g}, {box.high[at]:g}]"
            )
