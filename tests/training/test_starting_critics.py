import shutil

import pytest
import torch

from marl_runtime import load_critics, make_vec_env
from marl_runtime.training.saved_learners import load_learners
from tests.entity_envs import Basket
from tests.training.runs import OFF_POLICY, ON_POLICY, SPEAKER_LISTENER, short_run

SHORT = {"steps": 160, "eval_episodes": 0, "preset": "general"}


def values_of(run):
    obs = make_vec_env(SPEAKER_LISTENER).reset(seed=0)[0]
    return load_critics(run).values({agent: x[0] for agent, x in obs.items()})


@pytest.mark.parametrize(
    "settings",
    [
        ON_POLICY | {"algo": "rmappo"},
        OFF_POLICY | {"algo": "matd3", "normalize_values": True},
        OFF_POLICY | {"algo": "qmix"},
    ],
    ids=lambda settings: settings["algo"],
)
def test_a_new_run_starts_with_the_old_values(tmp_path, caplog, settings):
    # Off-policy statistics follow every step, so those of observations would move the values.
    settings = SHORT | settings | {"normalize_obs": settings["algo"] == "rmappo"}
    first = short_run(tmp_path / "first", **settings)
    second = short_run(tmp_path / "second", init_from=first, seed=7, **settings | {"steps": 2, "num_envs": 2})
    assert values_of(second) == pytest.approx(values_of(first), rel=1e-4)
    assert "afresh" not in caplog.text
    (learner,) = load_learners(second).learners
    for target in getattr(learner, "targets", ()):
        assert torch.equal(target._weights, target._trained)


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    return short_run(tmp_path_factory.mktemp("source") / "run", **SHORT | ON_POLICY)


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"critic_hidden": [4]}, "layers differ"),
        ({"algo": "ippo"}, "layers differ"),
        ({"normalize_rewards": False}, "normalize_rewards = False here, and had True there"),
        ({"agents": {"speaker_0": {"init_from": ""}}}, "do not all start from one run"),
        ({"agents": {"speaker_0": {"algo": "random"}}}, "none for just these agents"),
        ({}, "has no checkpoint"),
    ],
)
def test_a_critic_that_does_not_fit_starts_afresh(tmp_path, caplog, source, change, reason):
    if not change:
        source = shutil.copytree(source, tmp_path / "copy", ignore=shutil.ignore_patterns("step-*"))
    run = short_run(tmp_path / "run", init_from=source, **SHORT | ON_POLICY | {"steps": 40} | change)
    (message,) = [message for message in caplog.messages if "starts afresh" in message]
    assert run.steps == 40 and reason in message and "listener_0" in message


def test_a_critic_of_the_state_is_not_taken_for_one_of_observations(tmp_path, caplog):
    settings = SHORT | ON_POLICY | {"steps": 4, "env": {"in_state": 1}}
    first = short_run(tmp_path / "first", Basket, **settings)
    short_run(tmp_path / "second", Basket, init_from=first, critic_input="joined", **settings)
    assert "reads other inputs" in caplog.text
