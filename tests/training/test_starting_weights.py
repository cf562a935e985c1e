"""`init_from` gives each agent the policy that it had, whoever shares a network with whom."""

import numpy as np
import pytest

from benchmarks.conformance.envs import Roles
from marl_runtime import load_policy, resume, train
from marl_runtime.errors import UsageError

QUICK = {"steps": 20, "lr": 0, "output_gain": 5, "normalize_obs": False, "eval_episodes": 0, "workers": 0}
SIGHTS = np.random.default_rng(0).normal(scale=0.3, size=(30, 3))


def moves(run, agent):
    team = load_policy(run, greedy=True)
    return [team.act({agent: sight})[agent] for sight in SIGHTS]


@pytest.mark.parametrize(
    ("before", "after", "copied"),
    [
        ({}, {}, ("left", "right")),
        ({}, {"share": False}, ("left", "right")),
        ({}, {"source_agent": "right", "agent_id": False}, ("right", "right")),
        ({"agent_id": False, "rnn_skip": True}, {}, ("left", "right")),
    ],
)
def test_agents_act_as_they_did(tmp_path, before, after, copied):
    first = train(Roles, out=tmp_path / "first", quiet=True, **QUICK | before)
    second = train(Roles, out=tmp_path / "second", quiet=True, seed=1, init_from=first, **QUICK | after)
    assert [moves(second, agent) for agent in ("left", "right")] == [moves(first, agent) for agent in copied]
    assert (moves(first, "left") != moves(first, "right")) == (before == {})


def test_agents_that_differed_cannot_become_one_policy_without_ids(tmp_path):
    first = train(Roles, out=tmp_path / "first", quiet=True, **QUICK)
    with pytest.raises(UsageError, match=r"tell the agents of policy 'shared' apart.*agent_id = true"):
        train(Roles, out=tmp_path / "second", quiet=True, init_from=first, agent_id=False, **QUICK)


def test_the_network_comes_with_the_weights(tmp_path):
    network = {"hidden": [5, 7], "activation": "elu", "layer_norm": True, "input_norm": True}
    agents = {"left": network, "right": {"hidden": [3]}}
    first = train(Roles, out=tmp_path / "first", quiet=True, agents=agents, **QUICK)
    usual = {key: value for key, value in QUICK.items() if key != "normalize_obs"}
    agents = {"left": {"source_agent": "right"}, "right": {"source_agent": "left"}}
    second = train(Roles, out=tmp_path / "second", quiet=True, init_from=first, agents=agents, **usual)
    assert [moves(second, "left"), moves(second, "right")] == [moves(first, "right"), moves(first, "left")]
    (first.path / "run.json").write_text("{")
    assert resume(second, steps=60, quiet=True).steps == 60
