"""Every learner, on tasks with a known best return."""

from functools import partial

import pytest

from marl_runtime.learners.registry import ALGORITHMS
from marl_runtime.learners.settings import CriticSettings
from tests.harness import LEARNING, ON_POLICY, RECURRENT, Harness
from tests.tasks import Cues, Recall, TwoStepGame


def scores(scenario, algo, **settings):
    quick = {"hidden": [32], "lr": 1e-2, "gamma": 0.9}
    if algo in ON_POLICY:
        quick |= {"steps": 3000, "rollout_length": 6, "minibatches": 2, "lr_decay": False}
    else:
        quick |= {
            "steps": 1600,
            "warmup_steps": 200,
            "epsilon_steps": 1000,
            "updates_per_step": 0.15,
            "tau": 0.2,
        }
        quick |= {"batch_size": 128, "sequence_length": 3}
        if issubclass(ALGORITHMS[algo].settings, CriticSettings):
            quick |= {"lr": 5e-3, "critic_lr": 2e-2}
    return Harness(scenario, 20, algo=algo, **quick | settings).train_and_score()


@pytest.mark.parametrize("algo", [*(x for x in LEARNING if x not in RECURRENT), "rhappo", "rmasac", "rqmix"])
def test_unlike_agents_with_masks_and_deaths_reach_the_optimum(algo):
    assert scores(Cues, algo) == {"scout": 1, "guard": 2}


@pytest.mark.parametrize("algo", ["mappo", "rhappo", "riddpg", "matd3", "masac"])
def test_a_team_of_one_discrete_and_one_continuous_agent_nears_the_optimum(algo):
    found = scores(partial(Cues, continuous=True), algo)
    assert found["scout"] == 1
    assert found["guard"] > 1.9  # Ignoring the cue gives at most 1.5.


@pytest.mark.parametrize(
    ("algo", "settings"),
    [
        ("mappo", {"input_norm": True, "layer_norm": True, "normalize_obs": False}),
        ("iql", {"prioritized": True, "normalize_values": True}),
        ("rmatd3", {"prioritized": True, "twin": "heads", "other_actions": "buffer", "share_critic": False}),
    ],
)
@pytest.mark.thorough
def test_other_settings_reach_the_optimum(algo, settings):
    """Plain LayerNorm over the input would erase the scout's one-number cue."""
    assert scores(Cues, algo, **settings) == {"scout": 1, "guard": 2}


@pytest.mark.parametrize(
    ("algo", "rnn"), [*((algo, "gru") for algo in RECURRENT), ("mappo", "lstm"), ("iql", "lstm")]
)
@pytest.mark.thorough(but=["rmappo", "rmaddpg", "rmasac", "rqmix", "mappo-lstm"])
def test_recurrent_learners_remember(algo, rnn):
    assert scores(Recall, algo, rnn=rnn) == {"agent": 1}


@pytest.mark.parametrize("seed", range(1, 5))
@pytest.mark.thorough
def test_a_discrete_policy_does_not_stick_where_its_critic_is_flat(seed):
    """With `action_blur = 0`, about a third of seeds end on a constant answer."""
    assert scores(Recall, "risac", seed=seed) == {"agent": 1}


@pytest.mark.parametrize("algo", ["mappo", "maddpg", "qmix"])
def test_feed_forward_learners_cannot(algo):
    assert scores(Recall, algo)["agent"] < 0.65


@pytest.mark.parametrize(("algo", "expected"), [("vdn", 7), ("qmix", 8)])
def test_only_qmix_solves_the_two_step_game(algo, expected):
    """As in the paper: play is wholly random, so targets must not follow it beyond one step."""
    harness = Harness(TwoStepGame, 20, algo=algo, epsilon_end=1, td_lambda=0, steps=8000)
    assert harness.train_and_score()["first"] == expected
