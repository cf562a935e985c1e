import pytest
import torch
from gymnasium.spaces import Discrete
from pettingzoo import AECEnv

from marl_runtime.learners.on_policy import minibatch_sgd
from marl_runtime.learners.on_policy.ppo import score
from tests.harness import Harness
from tests.learners.test_targets import harness_with_known_values, targets_of
from tests.tasks import Ragged, Task, numbers


def log_ratios(learner, index, task):
    joint = learner.policies[index]
    outputs = joint([batch.policy_input() for batch in task.batches])
    return torch.cat([log_ratio for log_ratio, _ in map(score, joint.groups, task.batches, outputs)], -1)


def tasks_given_to(learner):
    """Collects each task with its log-ratios, as they are before its first gradient step."""
    seen, fit = [], learner.sgd.fit

    def record(tasks):
        for task in (task for task in tasks if task.optimiser in learner.optimisers):
            index = learner.optimisers.index(task.optimiser)
            seen.append((index, task, log_ratios(learner, index, task)))
        return fit(tasks)

    learner.sgd.fit = record
    return seen


@pytest.mark.parametrize("network", [{"rnn": "gru"}, {"rnn": "lstm", "rnn_layers": 2}, {"agent_id": True}])
@pytest.mark.parametrize("scenario", [Ragged, "classic/tictactoe"])
def test_every_ratio_is_one_before_the_first_step(scenario, network):
    harness = Harness(
        scenario, 3, hidden=[8], output_gain=3, rollout_length=13, chunk_length=5, epochs=1, **network
    )
    seen = tasks_given_to(harness.learner)
    harness.advance(39)
    assert len(seen) == 3 * len(harness.learner.groups)
    assert max(found.abs().max() for *_, found in seen) < 1e-5


@pytest.mark.parametrize("algo", ["rmappo", "rippo"])
def test_a_recurrent_critic_is_trained_from_the_hidden_states_that_it_had(algo):
    harness = Harness(
        Ragged, 3, algo=algo, hidden=[8], rollout_length=13, chunk_length=5, normalize_obs=False, lr=0
    )
    gaps, fit = [], harness.learner.fit

    def compare(advantages, critic_tasks):
        for task in critic_tasks:
            (batch,) = task.batches
            gaps.append(
                task.loss(batch._replace(targets=batch.old_values, weights=batch.loss_mask))[0].item()
            )
        return fit(advantages, critic_tasks)

    harness.learner.fit = compare
    harness.advance(26)
    assert gaps
    assert max(gaps) < 1e-9


class Turns(AECEnv):
    """A and B move three times each. Each of A's moves pays B 2."""

    metadata = {"name": "turns"}  # noqa: RUF012
    possible_agents = ("a", "b")
    spaces = numbers(1), Discrete(2)

    def observation_space(self, agent):
        return self.spaces[0]

    def action_space(self, agent):
        return self.spaces[1]

    def reset(self, seed=None, options=None):
        self.agents, self.moves, self.agent_selection = ["a", "b"], 0, "b"
        self.rewards, self._cumulative_rewards = dict.fromkeys("ab", 0), dict.fromkeys("ab", 0)
        self.terminations, self.truncations = dict.fromkeys("ab", False), dict.fromkeys("ab", False)
        self.infos = {"a": {}, "b": {}}

    def observe(self, agent):
        return torch.zeros(1).numpy()

    def step(self, action):
        mover = self.agent_selection
        if self.terminations[mover]:
            return self._was_dead_step(action)
        self.moves, self._cumulative_rewards[mover] = self.moves + 1, 0
        self.rewards = {"a": 0, "b": 2 * (mover == "a")}
        self.terminations = dict.fromkeys("ab", self.moves == 6)
        self.agent_selection = "b" if mover == "a" else "a"
        return self._accumulate_rewards()


@torch.no_grad()
def test_a_reward_earned_off_turn_reaches_the_move_before_it():
    learner = harness_with_known_values(Turns, "ippo", 6, gamma=0.5, gae_lambda=1).learner
    record = learner.rollout.records.fields
    (advantages,), _ = learner._compute_returns()
    assert record.outcome.rewards.sum((0, 1)).tolist() == [0, 6]
    assert advantages[..., 1][record.observed.acting[..., 1]].tolist() == [3.5, 3, 2]


@pytest.mark.parametrize(
    ("algo", "settings", "expected"),
    [
        *((algo, {}, [2]) for algo in ("iql", "riql", "iddpg", "risac")),
        *((algo, {"n_step": 3}, [2, 3, 3.5]) for algo in ("iddpg", "riddpg")),
        ("iql", {"td_lambda": 1, "sequence_length": 6}, [2, 3, 3.5]),
    ],
)
def test_replay_discounts_by_turns_and_credits_off_turn_rewards(algo, settings, expected):
    learner = harness_with_known_values(Turns, algo, 12, gamma=0.5, **settings).learner
    assert targets_of(learner) == [[0], expected]


class Fleeting(Task):
    length = 10
    spaces = {"fleeting": (numbers(1), Discrete(2)), "lasting": (numbers(2), Discrete(2))}  # noqa: RUF012

    def observe(self, agent):
        return [self.t] * self.spaces[agent][0].shape[0]

    def reward(self, agent, actions):
        return 1

    def dies(self, agent):
        return agent == "fleeting" and self.t == 3


def test_an_agent_has_one_training_row_for_each_step_of_its_life():
    harness = Harness(Fleeting, rollout_length=10)
    seen = tasks_given_to(harness.learner)
    harness.advance(10)
    assert [task.batches[0].loss_mask.sum().item() for _, task, _ in seen] == [3, 10]


@pytest.mark.parametrize("algo", ["mappo", "rippo", "happo"])
def test_constant_rewards_and_rollouts_of_only_dead_rows_leave_weights_finite(algo):
    harness = Harness(Fleeting, algo=algo, rollout_length=2, epochs=1)
    harness.advance(20)
    assert all(x.isfinite().all() for policy in harness.team.weights().values() for x in policy.values())
    assert all(x.isfinite() for x in harness.learner.logged.values())


@pytest.mark.parametrize("algo", ["mappo", "iql"])
def test_the_normaliser_sees_each_observation_acted_on_once(algo):
    harness = Harness(Fleeting, 2, algo=algo, **({"rollout_length": 12} if algo == "mappo" else {}))
    harness.advance(12)
    counts = [group.policy.inputs.encoders[0].parts[0].moments.count[0] for group in harness.team.groups]
    assert counts == [10, 24]


@pytest.mark.parametrize("algo", ["happo", "rhappo"])
def test_happo_weights_advantages_by_the_ratios_of_the_agents_before(algo):
    harness = Harness(
        Ragged, 3, algo=algo, hidden=[8], lr=0.05, rollout_length=7, chunk_length=4, normalize_obs=False
    )
    learner, plain = harness.learner, []
    seen, fit = tasks_given_to(learner), learner.fit
    learner.fit = lambda advantages, tasks: (plain.extend(advantages), fit(advantages, tasks))[1]
    harness.advance(7)
    factor = 1
    for index, task, _ in list(seen):
        unweighted = type(learner).policy_task(learner, index, plain).batches[0].advantages
        torch.testing.assert_close(task.batches[0].advantages, unweighted * factor)
        factor = factor * log_ratios(learner, index, task).exp()
    assert (factor - 1).abs().max() > 0.1


def test_shards_and_threads_do_not_change_the_result(monkeypatch):
    def weights(shard_size, threads):
        monkeypatch.setattr(minibatch_sgd, "_SHARD_SIZE", shard_size)
        monkeypatch.setattr(minibatch_sgd, "_SHARD_SIZE_PER_WEIGHT", 0)
        monkeypatch.setattr(minibatch_sgd, "_LEAST_SIZE_FOR_THREADS", 0)
        harness = Harness(
            Ragged, 4, threads=threads, algo="rmappo", hidden=[8], rollout_length=12, epochs=2, minibatches=2
        )
        harness.advance(12)
        harness.learner.close()
        return harness.team.weights()

    torch.testing.assert_close(weights(200, 1), weights(200, 3), atol=0, rtol=0)
    torch.testing.assert_close(weights(200, 1), weights(10**9, 1), atol=1e-5, rtol=0)
