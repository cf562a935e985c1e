"""A particle scenario as a vector env."""

from typing import Any

from marl_runtime.compiled import CompiledVectorEnv
from marl_runtime.mpe.game import particle_game
from marl_runtime.mpe.scenario import Scenario


class CompiledEnv(CompiledVectorEnv):
    """Each agent's observations are a view of its columns of the frame's state."""

    def __init__(
        self, scenario: Scenario, num_envs: int = 1, name: str = "scenario", stock_mpe: bool = False
    ) -> None:
        self.scenario = scenario
        super().__init__(particle_game(scenario, name, stock_mpe), num_envs, name)

    def _arguments(self) -> tuple[Any, ...]:
        return self.scenario, self.num_envs, self.spec.name, self.spec.stock_mpe
