import numpy as np
from onpolicy.envs.mpe.core import Agent, World
from onpolicy.envs.mpe.scenarios import simple_spread


class Scenario(simple_spread.Scenario):
    def make_world(self, args):
        self.goal = args.goal
        world = World([Agent(silent=False), Agent()])
        world.world_length, world.dim_c, world.wind = args.episode_length, args.words, args.wind
        return world

    def reward(self, agent, world):
        return world.agents[0].state.c.argmax() - abs(agent.state.p_pos[0] - self.goal)

    def observation(self, agent, world):
        return np.concatenate([agent.state.p_pos, world.agents[0].state.c])
