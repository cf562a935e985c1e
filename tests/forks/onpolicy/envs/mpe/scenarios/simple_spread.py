import numpy as np
from onpolicy.envs.mpe.core import Agent, World


class Scenario:
    def make_world(self, args):
        world = World([Agent() for _ in range(args.num_agents)])
        world.world_length = args.episode_length
        return world

    def reset_world(self, world):
        for agent in world.agents:
            agent.state.p_pos, agent.state.c = np.random.uniform(-1, 1, 2), np.zeros(world.dim_c)

    def reward(self, agent, world):
        return -abs(agent.state.p_pos[0])

    def observation(self, agent, world):
        return agent.state.p_pos.copy()
