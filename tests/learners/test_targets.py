"""Targets of whole learners, with networks set by hand so that a state is worth its first number."""

from functools import partial

import pytest
import torch
from gymnasium.spaces import Discrete

from marl_runtime.learners.actor_critic import ActorCritic
from marl_runtime.learners.ppo import PPO
from tests.harness import LEARNING, Harness
from tests.tasks import Cues, OneStep, Task, numbers

PLAIN = {"hidden": [1], "activation": "relu", "gamma": 0.9, "normalize_obs": False, "normalize_values": False}


@torch.no_grad()
def pass_input_through(network):
    """The value is the sum of the inputs, whatever the action. A GRU with no weights leaves only its skip."""
    for name, parameter in network.named_parameters():
        carries = name.endswith("weight") and "_weight" not in name and "_bias" not in name
        parameter.fill_(float(carries))
        if name.endswith(("hidden_weight.1.bias", "output_weight.1.bias")):  # QMIX's mixer becomes a sum.
            parameter.fill_(1.0)


def harness_with_known_values(scenario, algo, steps, **settings):
    if algo.endswith("ppo"):
        own = {"rollout_length": steps}
    else:
        own = {"updates_per_step": 0, "normalize_rewards": False, "batch_size": 200, "sequence_length": 4}
        own |= {"alpha": 1e-9} if "sac" in algo else {"mixer_width": 1} if "qmix" in algo else {}
    harness = Harness(scenario, algo=algo, **PLAIN | own | settings)
    learner = harness.learner
    if isinstance(learner, PPO):
        learner._update = lambda: None
        networks = [critic.network for critic in learner.critics]
    else:
        networks = [optimiser.network for optimiser in learner.optimisers] + [
            t.network for t in learner.targets
        ]
    for network in networks:
        pass_input_through(network)
    harness.advance(steps)
    return harness


@torch.no_grad()
def targets_of(learner):
    """The distinct targets of each value that is fitted."""
    if isinstance(learner, PPO):
        data = learner.critics[0].assess(learner.rollout)[1].data
        targets, counted = data.targets, data.counted
    else:
        batch, _ = learner.sample()
        if isinstance(learner, ActorCritic):
            following = [learner.propose(index, batch, False)[1] for index in range(len(learner.groups))]
            taken = [g.policy.head.encode(a) for g, a in zip(learner.groups, batch.actions, strict=True)]
            targets, counted = (
                learner.critic_targets(learner.critics[0], batch, taken, following),
                batch.counted,
            )
        else:
            targets, counted = learner.values_and_targets(batch)[1], learner.experience(batch)[-1]
    columns = zip(targets.flatten(0, 1).t(), counted.flatten(0, 1).t(), strict=True)
    return [sorted({round(x, 3) for x in column[rows].tolist()}) for column, rows in columns]


@pytest.mark.parametrize("algo", LEARNING)
@pytest.mark.parametrize(
    ("terminated", "truncated", "bootstrap", "expected"),
    [(False, True, True, 5.5), (True, False, True, 1), (True, True, True, 1), (False, True, False, 1)],
)
def test_a_time_limit_is_not_an_end(algo, terminated, truncated, bootstrap, expected):
    scenario = partial(OneStep, terminated, truncated)
    harness = harness_with_known_values(scenario, algo, 3, bootstrap_time_limits=bootstrap)
    assert targets_of(harness.learner) == [[expected]]


class Unequal(Task):
    """Equal spaces and unequal pay. Each agent sees 1, 2, then 3; the poor one dies on the first step."""

    length, ends_by_time_limit = 2, True
    spaces = dict.fromkeys(("rich", "poor"), (numbers(1), Discrete(2)))

    def observe(self, agent):
        return [self.t + 1]

    def reward(self, agent, actions):
        return 10 if agent == "rich" else 2

    def dies(self, agent):
        return agent == "poor"


@pytest.mark.parametrize(
    ("algo", "expected"),
    [
        # 10 + 0.9 * 2 and 10 + 0.9 * 3; the poor agent has its own reward, once, and nothing after it.
        *((algo, [[11.8, 12.7], [2]]) for algo in ("iql", "riql", "iddpg", "riddpg", "isac", "risac")),
        # A central critic sums both observations: 10 + 0.9 * (2 + 2), then 10 + 0.9 * 3.
        *((algo, [[12.7, 13.6], [2]]) for algo in ("maddpg", "rmaddpg", "matd3", "rmasac")),
        # The team goes on after a death: 6 + 0.9 * 2, then 5 + 0.9 * 3.
        *((algo, [[7.7, 7.8]]) for algo in ("vdn", "rvdn", "qmix", "rqmix")),
        # With lambda 0.95: 12.7, and 11.8 + 0.9 * 0.95 * (12.7 - 2).
        *((algo, [[12.7, 20.948], [2]]) for algo in ("ippo", "rippo")),
    ],
)
def test_each_agent_learns_from_its_own_reward_until_it_dies(algo, expected):
    found = targets_of(harness_with_known_values(Unequal, algo, 4).learner)
    assert found == [pytest.approx(column, abs=2e-3) for column in expected]


def test_sac_adds_the_next_states_entropy_to_its_target():
    harness = harness_with_known_values(OneStep, "masac", 3, alpha=2.0)
    assert targets_of(harness.learner) == [[pytest.approx(1 + 0.9 * (5 + 2 * 0.6931), abs=1e-3)]]


def test_td3_takes_the_smaller_twin():
    learner = harness_with_known_values(OneStep, "matd3", 3).learner
    learner.critics[0].target.networks[1].output.bias.fill_(-2)
    assert targets_of(learner) == [[3.7]]


@pytest.mark.parametrize(("double_q", "expected"), [(True, 5.5), (False, 8.2)])
def test_double_q_learning_chooses_with_the_trained_network(double_q, expected):
    learner = harness_with_known_values(OneStep, "iql", 3, double_q=double_q).learner
    learner.groups[0].policy.output.bias.data[0] = 1
    learner.targets[0].network.output.bias[1] = 3
    assert targets_of(learner) == [[expected]]


@pytest.mark.parametrize("algo", ["iql", "rqmix"])
def test_exploration_reaches_neither_targets_nor_evaluation(algo):
    fixed = {"algo": algo, "steps": 40, "warmup_steps": 0, "updates_per_step": 0, "normalize_rewards": False}
    wild, calm = (Harness(Cues, epsilon_start=e, epsilon_end=e, output_gain=1, **fixed) for e in (1, 0))
    assert wild.train_and_score() == calm.train_and_score()
    assert not torch.equal(*(each.learner.replay._moves.fields.actions[1] for each in (wild, calm)))
    batch, _ = wild.learner.sample()
    assert torch.equal(wild.learner.values_and_targets(batch)[1], calm.learner.values_and_targets(batch)[1])
