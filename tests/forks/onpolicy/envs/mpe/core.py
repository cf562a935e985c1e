from types import SimpleNamespace

import numpy as np


class Agent:
    def __init__(self, silent=True):
        self.silent, self.state = silent, SimpleNamespace(p_pos=np.zeros(2), c=np.zeros(0))


class World:
    def __init__(self, agents):
        self.agents, self.landmarks = agents, []
        self.world_length, self.dim_c, self.wind, self.stride = 25, 0, 0.0, 0.25
        self.world_step = 0

    def step(self, pushes):
        self.world_step += 1
        for agent, push in zip(self.agents, pushes, strict=True):
            agent.state.p_pos[0] += self.stride * push + self.wind
