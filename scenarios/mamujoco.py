"""MaMuJoCo robots whose agents all see the whole state, as in the HAPPO and HARL papers.

pip install gymnasium-robotics
marl train scenarios/mamujoco.py:WholeState --set env.scenario=Hopper --set env.agent_conf=3x1
"""

from gymnasium_robotics.envs.multiagent_mujoco.mujoco_multi import MultiAgentMujocoEnv


class WholeState(MultiAgentMujocoEnv):
    def __init__(self, scenario="HalfCheetah", agent_conf="2x3", **options):
        super().__init__(scenario, agent_conf, **options)
        self.observation_spaces = dict.fromkeys(self.possible_agents, self.single_agent_env.observation_space)

    def _get_obs(self):
        return dict.fromkeys(self.possible_agents, self.state())
