"""A learner on an env, without a run folder, for tests that look inside it."""

import torch

from marl_runtime import make_vec_env
from marl_runtime.config.layers import make_config
from marl_runtime.config.resolving import resolve_agents
from marl_runtime.learners.base import Context
from marl_runtime.learners.on_policy.ppo import PPO
from marl_runtime.learners.registry import ALGORITHMS, learns
from marl_runtime.training import runner
from marl_runtime.training.building import build_learners, build_team
from marl_runtime.training.evaluation import evaluate

LEARNING = [name for name in ALGORITHMS if learns(name)]
RECURRENT = [name for name in LEARNING if "rnn" in ALGORITHMS[name].defaults]
ON_POLICY = [name for name in LEARNING if issubclass(ALGORITHMS[name].learner, PPO)]
OFF_POLICY = [name for name in LEARNING if name not in ON_POLICY]


class Harness:
    def __init__(self, scenario, num_envs=1, steps=10**6, threads=1, seed=0, device="cpu", **settings):
        torch.manual_seed(seed)
        torch.set_num_threads(1)
        self.scenario, self.env = scenario, make_vec_env(scenario, num_envs)
        rules = make_config({"scenario": "unused"} | settings).rules
        self.team = build_team(resolve_agents(rules, self.env.spec), self.env.spec)
        context = Context(self.env.spec, num_envs, steps, torch.device(device), threads)
        self.learners = [learner for learner, _ in build_learners(self.team, context)]
        self.learner, self.steps = self.learners[0], steps
        runner.start(self.env, self.learners, seed)

    def advance(self, times):
        return [runner.advance(self.env, self.learners) for _ in range(times)]

    def train_and_score(self):
        """Each agent's mean greedy return."""
        self.advance(self.steps // self.env.num_envs)
        evaluation = evaluate(self.team, make_vec_env(self.scenario, 20), 100)
        return dict(zip(evaluation.agents, evaluation.returns.mean(0), strict=True))
