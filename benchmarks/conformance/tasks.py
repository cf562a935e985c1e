"""What each env is asked, of which algorithms, and how far a result lies from chance to the optimum."""

import tempfile
from collections.abc import Callable
from dataclasses import dataclass, field

from benchmarks.conformance import envs
from marl_runtime import train
from marl_runtime.experiments.evaluating import evaluate_run
from marl_runtime.learners.on_policy.ppo import PPO
from marl_runtime.learners.registry import ALGORITHMS, learns

LEARNERS = [name for name in ALGORITHMS if learns(name)]
PASS = 0.9
_EPISODES = 200


def any_but(*families):
    return lambda algo: algo.removeprefix("r") not in families


def recurrent(algo):
    return "rnn" in ALGORITHMS[algo].defaults


Q_LEARNERS, CENTRAL_Q_CRITICS = ("iql", "vdn", "qmix"), ("maddpg", "matd3", "masac", "hatd3", "hasac")


@dataclass(frozen=True)
class Task:
    env: type
    chance: float
    optimum: float
    thousands: tuple[int, int, int] = (10, 6, 10)
    """Of steps: for on-policy learners, for feed-forward off-policy ones, and for recurrent ones."""
    options: dict = field(default_factory=dict)
    scored_with: dict = field(default_factory=dict)
    """Options for the env in which the trained team is scored, where its own returns would not tell."""
    fits: Callable[[str], bool] = lambda algo: True
    metric: str = "eval/return/mean"
    agents: dict = field(default_factory=dict)

    def steps(self, algo):
        return 1000 * self.thousands[0 if issubclass(ALGORITHMS[algo].learner, PPO) else 1 + recurrent(algo)]

    def share(self, algo, seed, stretch=1, **settings):
        """Trains with the default settings. 0 is chance, and 1 the optimum."""
        run = {
            "steps": stretch * self.steps(algo),
            "env": self.options,
            "agents": self.agents,
            "workers": 0,
            "threads": 1,
        }
        run |= {"eval_episodes": 20, "eval_interval": 0}
        with tempfile.TemporaryDirectory() as out:
            result = train(self.env, algo=algo, seed=seed, out=out, quiet=True, **run | settings)
            scores = evaluate_run(
                out, episodes=_EPISODES, seed=seed + 1, env_options=self.scored_with, greedy=result.greedy
            )
        return (scores.means[self.metric] - self.chance) / (self.optimum - self.chance)


_TINY = {"scales": 1e-8, "pay": 1e-8, "base_pay": -1e-5, "truncates": True}
_MIXED = {"scales": [1e8, 1, 1e-4, 1e6], "offsets": [-1e12, 1e9, 3, 0], "pay": 1e8, "base_pay": 1e11}

TASKS = {
    "tiny units": Task(envs.Units, 5 * (1e-8 / 3 - 1e-5), 5 * (1e-8 - 1e-5), options=_TINY),
    "mixed units": Task(envs.Units, 5 * (1e8 / 3 + 1e11), 5 * (1e8 + 1e11), options=_MIXED),
    "feature map": Task(envs.FeatureMap, 5 / 3, 5),
    "step cost": Task(envs.Corridor, -475, -60, (20, 6, 10)),
    "survival": Task(envs.Survive, 1.5, 10),
    "clock": Task(envs.Clock, -2 / 3, 2),
    "past the limit": Task(envs.Sowing, 20, 28.5, (30, 10, 10), scored_with={"length": 10}),
    "box": Task(envs.Aim, -3.388, 0, (40, 15, 20), fits=any_but(*Q_LEARNERS)),
    "roles": Task(envs.Roles, 1 / 3, 1, (20, 6, 10)),
    "symmetry": Task(envs.Split, 0.5, 1, (10, 6, 15)),
    "late pay": Task(envs.Legacy, 1 / 3, 1, metric="eval/return/left"),
    "sacrifice": Task(envs.Sacrifice, 5.5, 10, metric="eval/return/right"),
    "turns": Task(envs.Turns, 2 / 3, 2, fits=any_but("vdn", "qmix", "mat", *CENTRAL_Q_CRITICS)),
    "stuck": Task(envs.Doors, 0.5, 1, fits=any_but(*Q_LEARNERS)),
    "memory": Task(envs.Recall, 0.5, 1, (60, 0, 60), fits=recurrent),
    "delay": Task(envs.Relay, 1 / 3, 1, (10, 10, 15)),
    "contest": Task(envs.Contest, 1 / 3, 1, (20, 6, 10), scored_with={"marked": True}),
    "outsider": Task(
        envs.Interference,
        1 / 3,
        1,
        scored_with={"loudness": 0},
        fits=lambda algo: algo.removeprefix("r") in CENTRAL_Q_CRITICS,
        metric="eval/return/left",
        agents={"right": {"algo": "random"}},
    ),
    "endless": Task(envs.Endless, 5 / 3, 5, scored_with={"length": 5}),
}
