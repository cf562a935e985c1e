import gym
import numpy as np


class MultiDiscrete(gym.Space):
    def __init__(self, ranges):
        self.low, self.high = np.transpose(ranges)


class MultiAgentEnv(gym.Env):
    def __init__(self, world, reset_callback, reward_callback, observation_callback, done_callback=None):
        self.world, self.world_length, self.done_callback = world, world.world_length, done_callback
        self.reset_callback, self.pay, self.show = reset_callback, reward_callback, observation_callback
        self.action_space = [
            gym.spaces.Discrete(3) if agent.silent else MultiDiscrete([[0, 2], [0, world.dim_c - 1]])
            for agent in world.agents
        ]
        self.observation_space = [gym.spaces.Box(-np.inf, np.inf, obs.shape) for obs in self.reset()]

    def seed(self, seed):
        self.last_seed = seed
        np.random.seed(seed)

    def reset(self):
        self.current_step = 0
        self.reset_callback(self.world)
        return self.each(self.show)

    def step(self, one_hots):
        self.current_step += 1
        self.world.step([action[2] - action[1] for action in one_hots])
        for agent, action in zip(self.world.agents, one_hots, strict=True):
            agent.state.c = action[3:]
        rewards = self.each(self.pay)
        dones = self.each(self.done_callback or (lambda *_: self.current_step >= self.world_length))
        infos = [{"individual_reward": reward} for reward in rewards]
        return self.each(self.show), [[reward] for reward in rewards], dones, infos

    def each(self, callback):
        return [callback(agent, self.world) for agent in self.world.agents]
