"""A compiled scenario as a plain PettingZoo env."""

from typing import Any

import numpy as np
from gymnasium import Space
from pettingzoo import ParallelEnv

from marl_runtime.envs.contract import Frame, Infos
from marl_runtime.errors import UsageError
from marl_runtime.mpe.env import CompiledEnv
from marl_runtime.mpe.scenario import Scenario


class _StoppingEnv(CompiledEnv):
    """Stays at an episode's last moment, for `state` and `render`."""

    def _frame_after(self, reached: Frame) -> Frame:
        return reached


class CompiledParallelEnv(ParallelEnv):
    def __init__(
        self, scenario: Scenario, name: str, render_mode: str | None, stock_mpe: bool = False
    ) -> None:
        self._env, self.stock_mpe = _StoppingEnv(scenario, 1, name), stock_mpe
        self.metadata = {"name": name, "render_modes": ["rgb_array"], "render_fps": 10}
        self.render_mode = render_mode
        self.possible_agents = self._env.possible_agents
        self.agents: list[Any] = []
        self.observation_spaces = dict(self._env.spec.observation_spaces)
        self.action_spaces = dict(self._env.spec.action_spaces)
        self.state_space = self._env.spec.state_space

    def observation_space(self, agent: Any) -> Space:
        return self._env.single_observation_space(agent)

    def action_space(self, agent: Any) -> Space:
        return self._env.single_action_space(agent)

    def reset(self, seed: int | None = None, options: dict | None = None) -> tuple[dict, dict]:
        _, infos = self._env.reset(seed, options)
        self.agents = list(self.possible_agents)
        return self._observations(), _only_infos(infos)

    def step(self, actions: dict) -> tuple[dict, dict, dict, dict, dict]:
        if not self.agents:
            raise UsageError(f"{self._env.spec.name}: no episode is running. Call reset before step.")
        if isinstance(actions, dict):
            actions = {agent: [action] for agent, action in actions.items()}
        step = self._env.step(actions)
        if step.ended[0]:
            self.agents = []
        rewards, terminations, truncations = (
            {agent: values.item() for agent, values in field.items()}
            for field in (step.rewards, step.terminations, step.truncations)
        )
        return self._observations(), rewards, terminations, truncations, _only_infos(step.infos)

    def state(self) -> np.ndarray:
        return self._env.snapshot()["state"][0]

    def render(self) -> np.ndarray:
        return self._env.render()

    def _observations(self) -> dict:
        return {agent: obs[0].copy() for agent, obs in self._env.frame.obs.items()}


def _only_infos(infos: Infos) -> dict:
    return {agent: infos[agent][0] for agent in infos}
