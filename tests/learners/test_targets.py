"""Targets of whole learners, with networks set by hand so that a state is worth its first number."""

from functools import partial

import pytest
import torch
from gymnasium.spaces import Discrete

from marl_runtime.learners.off_policy.actor_critic import ActorCritic
from marl_runtime.learners.off_policy.batches import EVERY
from marl_runtime.learners.on_policy.ppo import PPO
from tests.harness import LEARNING, ON_POLICY, Harness
from tests.tasks import Cues, OneStep, Task, numbers

PLAIN = {"hidden": [1], "activation": "relu", "gamma": 0.9, "normalize_obs": False, "normalize_values": False}
PLAIN |= {"normalize_rewards": False, "bootstrap_time_limits": True, "bound_values": False, "agent_id": False}


@torch.no_grad()
def pass_input_through(network):
    """The value is the sum of the inputs, whatever the action. A GRU with no weights leaves only its skip."""
    for name, parameter in network.named_parameters():
        carries = name.endswith("weight") and "_weight" not in name and "_bias" not in name
        carries &= "team_model" not in name  # Attention with no weights passes its input on.
        parameter.fill_(float(carries))
        if name.endswith(("hidden_weight.1.bias", "output_weight.1.bias")):  # QMIX's mixer becomes a sum.
            parameter.fill_(1.0)


def harness_with_known_values(scenario, algo, steps, **settings):
    if algo in ON_POLICY:
        own = {"rollout_length": steps}
    else:
        own = {"updates_per_step": 0, "batch_size": 400, "sequence_length": 4}
        own |= {"td_lambda": 0} if algo.endswith(("iql", "vdn", "qmix")) else {"n_step": 1}
        own |= (
            {"alpha": 1e-9}
            if "sac" in algo
            else {"mixer_width": 1, "mixer_warmup": 0}
            if "qmix" in algo
            else {}
        )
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


def q_targets(learner, batch):
    return learner.values_and_targets(batch, learner.outputs(learner.policies, batch, EVERY))[1]


@torch.no_grad()
def targets_of(learner):
    """The distinct targets of each value that is fitted."""
    if isinstance(learner, PPO):
        data = learner._compute_returns()[1][0].batches[0]
        targets, loss_mask = data.targets, data.loss_mask
    else:
        batch, _ = learner.sample()
        if isinstance(learner, ActorCritic):
            following = learner.sample_actions(batch, False)[1]
            taken = [g.policy.head.encode(a) for g, a in zip(learner.groups, batch.actions, strict=True)]
            targets, loss_mask = (
                learner.critic_targets(batch, taken, following)[0][0],
                batch.backup.fitted.expand_as(batch.acted),
            )
        else:
            targets, loss_mask = q_targets(learner, batch), batch.backup.fitted
    columns = zip(targets.flatten(0, 1).t(), loss_mask.flatten(0, 1).t(), strict=True)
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


def test_advantage_learning_widens_the_gap_and_keeps_the_values():
    """The actions pay 1 and 0.7. A gap of 0.3 over 1 - 0.7 is 1."""

    class Bandit(OneStep):
        def reward(self, agent, actions):
            return [1, 0.7][actions[agent]]

    own = {"epsilon_end": 1, "normalize_rewards": False, "warmup_steps": 0, "updates_per_step": 0.1}
    harness = Harness(partial(Bandit, True, False), 10, 4000, algo="iql", lr=0.01, hidden=[8], **own)
    harness.advance(400)
    learner = harness.learner
    batch, _ = learner.sample()
    (output,) = learner.outputs(learner.policies, batch, EVERY)
    assert output.outputs[0, 0, 0].tolist() == pytest.approx([1, 0], abs=0.02)
    assert learner.logged["agent/value"].item() == pytest.approx(0.85, abs=0.03)


@pytest.mark.parametrize("algo", ["iql", "rqmix"])
def test_exploration_reaches_neither_targets_nor_evaluation(algo):
    fixed = {"algo": algo, "steps": 40, "warmup_steps": 0, "updates_per_step": 0, "normalize_rewards": False}
    fixed |= {"bound_values": False}
    wild, calm = (Harness(Cues, epsilon_start=e, epsilon_end=e, output_gain=1, **fixed) for e in (1, 0))
    assert wild.train_and_score() == calm.train_and_score()
    assert not torch.equal(*(each.learner.replay._actions.fields[1] for each in (wild, calm)))
    batch, _ = wild.learner.sample()
    assert torch.equal(q_targets(wild.learner, batch), q_targets(calm.learner, batch))


class Stairs(Task):
    """Sees 1, 2, 3 and then 4, and is paid 1, 10 and 100."""

    length, ends_by_time_limit = 3, True
    spaces = {"agent": (numbers(1), Discrete(2))}  # noqa: RUF012

    def observe(self, agent):
        return [self.t + 1]

    def reward(self, agent, actions):
        return 10**self.t


@pytest.mark.parametrize("algo", ["maddpg", "rmaddpg", "iddpg", "rmatd3", "isac"])
@pytest.mark.parametrize(
    ("n", "expected"),
    # With gamma 0.5, the last step is 100 + 4 / 2. Two steps: 1 + 5 + 3 / 4, and 10 + 50 + 4 / 4.
    [(1, [2, 11.5, 102]), (2, [6.75, 61, 102]), (5, [31.5, 61, 102])],
)
def test_n_step_targets_stop_at_the_time_limit_and_bootstrap_there(algo, n, expected):
    harness = harness_with_known_values(Stairs, algo, 6, n_step=n, gamma=0.5, sequence_length=2)
    assert targets_of(harness.learner) == [expected]


@pytest.mark.parametrize("algo", ["iql", "riql", "vdn", "rqmix"])
@pytest.mark.parametrize(
    ("window", "expected"),
    # 10 + (3 + 102) / 4, then 1 + (2 + 36.25) / 4. A window of two ends on 10 + 3 / 2, so 1 + (2 + 11.5) / 4.
    [(3, [10.562, 36.25, 102]), (2, [4.375, 11.5, 102])],
)
def test_lambda_targets_mix_all_lengths_up_to_the_windows_end(algo, window, expected):
    harness = harness_with_known_values(Stairs, algo, 6, td_lambda=0.5, gamma=0.5, sequence_length=window)
    assert targets_of(harness.learner) == [pytest.approx(expected, abs=2e-3)]


@pytest.mark.parametrize(
    ("algo", "expected"),
    # The poor agent's one step is 2. Alone, the rich one goes on: 10 + 0.9 * 10 + 0.81 * 3.
    # A central critic needs one frame for both, so its sum stops at the death.
    [("iddpg", [[12.7, 21.43], [2]]), ("riddpg", [[12.7, 21.43], [2]]), ("maddpg", [[12.7, 13.6], [2]])],
)
def test_n_step_targets_beside_a_death(algo, expected):
    assert targets_of(harness_with_known_values(Unequal, algo, 4, n_step=3).learner) == expected


@pytest.mark.parametrize("algo", LEARNING)
def test_a_clock_that_has_run_out_is_not_bootstrapped_from(algo):
    harness = harness_with_known_values(OneStep, algo, 3, bootstrap_time_limits="auto")
    assert targets_of(harness.learner) == [[1]]


class Wandering(OneStep):
    """Starts at 5 as often as at 100, so the frame that it reaches is one that it also acts on."""

    def observe(self, agent):
        return [5 if self.t or self.rng.random() < 0.5 else 100]


@pytest.mark.parametrize("algo", LEARNING)
def test_any_other_frame_is(algo):
    harness = harness_with_known_values(Wandering, algo, 12, bootstrap_time_limits="auto")
    assert targets_of(harness.learner) == [[5.5]]


@pytest.mark.parametrize("algo", ["mappo", "maddpg", "iql", "qmix"])
def test_no_more_is_bootstrapped_than_the_rewards_allow(algo):
    """A reward of 1 for ever is worth 2 with gamma 0.5, so the value of 5 is cut to that."""
    harness = harness_with_known_values(OneStep, algo, 3, bound_values=True, gamma=0.5)
    assert targets_of(harness.learner) == [[2]]


class Posthumous(Unequal):
    """The env pays the poor agent 7 on the step after its death."""

    def step(self, actions):
        observations, rewards, *rest = super().step(actions)
        return observations, rewards | ({"poor": 7.0} if self.t == 2 else {}), *rest


@pytest.mark.parametrize("algo", ["iql", "riql", "iddpg", "maddpg", "rmasac", "ippo", "rippo"])
def test_a_reward_after_an_agents_end_goes_to_its_last_action(algo):
    found = targets_of(harness_with_known_values(Posthumous, algo, 4).learner)
    assert found[1] == ([7, 9] if algo.endswith("ppo") else [9])  # PPO also values the wait for the 7.


@pytest.mark.parametrize(
    ("algo", "expected"),
    [
        # The team is paid (10 + 2) / 2 and then 10, which the dead agent's zero does not halve.
        *((algo, [[7.8, 12.7]]) for algo in ("vdn", "rqmix")),
        # A central critic values both agents to the end: 6 + 0.9 * (2 + 2), then 10 + 0.9 * 3.
        *((algo, [[9.6, 12.7]] * 2) for algo in ("maddpg", "rmatd3")),
        # The dead agent's last action is worth 6 + 0.9 * 10.
        *((algo, [[7.8, 12.7], [15]]) for algo in ("iql", "riddpg")),
        # 6 + 0.9 * (0.05 * 2 + 0.95 * 12.7) for the one that lives.
        ("ippo", [[12.7, 16.948], [10, 15]]),
    ],
)
def test_a_common_reward_is_learned_from_past_a_death(algo, expected):
    found = targets_of(harness_with_known_values(Unequal, algo, 4, common_reward=True).learner)
    assert found == [pytest.approx(column, abs=2e-3) for column in expected]


def test_a_common_reward_reaches_an_agent_whose_teammate_does_not_learn():
    settings = {"common_reward": True, "agents": {"rich": {"algo": "random"}}, "updates_per_step": 0}
    harness = Harness(Unequal, algo="iql", **PLAIN | settings)
    harness.advance(4)
    assert targets_of(harness.learners[1]) == [[15]]
