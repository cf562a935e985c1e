"""Draws one compiled world."""

import numpy as np

from marl_runtime.envs.particles.picture import draw_entities
from marl_runtime.mpe.scenario import Scenario


def draw(scenario: Scenario, pos: np.ndarray, message: np.ndarray, memory: np.ndarray) -> np.ndarray:
    """Uint8 (700, 700, 3). An entity whose color `paint` sets to NaN is left out."""
    colors = np.array([entity.color for entity in scenario.entities], np.float64)
    if scenario.paint is not None:
        scenario.paint(memory, colors)
    sizes = [entity.size for entity in scenario.entities]
    messages = {index: message[index] for index, agent in enumerate(scenario.agents) if agent.speaks}
    return draw_entities(pos, sizes, colors, messages, scenario.dynamic_rescaling)
