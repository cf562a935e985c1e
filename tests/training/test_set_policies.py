from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn

from marl_runtime import load_policy, make_vec_env, resume
from marl_runtime.envs.entities import EntityTable, PaddedSequence
from marl_runtime.envs.wrappers import FrameStack
from marl_runtime.errors import UsageError
from marl_runtime.experiments.evaluating import evaluate_run
from marl_runtime.experiments.exporting import export_run
from marl_runtime.extend import SetEncoder, Settings
from marl_runtime.networks.encoders import make_encoder
from marl_runtime.networks.registry import network_settings
from marl_runtime.references.loading import load_reference
from tests.entity_envs import Basket
from tests.training.runs import OFF_POLICY, ON_POLICY, learned_by, lines_of, short_run
from tests.training.test_resume import stopped_run


def encoder_of(name, rows=5):
    torch.manual_seed(0)
    space = EntityTable(-np.inf, np.inf, (rows, 3), valid_column=0)
    encoder = make_encoder(space, network_settings({"encoder": name, "hidden": [8]}))
    encoder.track(
        [torch.randn(20, rows, 3) * (torch.rand(20, rows, 1) < 0.5)], torch.ones(20, dtype=torch.bool)
    )
    return encoder


@pytest.mark.parametrize("name", ["deep_sets", "attention"])
@settings(max_examples=15)
@given(count=st.integers(0, 5), rows=st.integers(5, 30))
def test_neither_order_nor_unused_rows_change_the_features(name, count, rows):
    encoder = encoder_of(name)
    entities = torch.cat([torch.ones(count, 1), torch.randn(count, 2)], 1)
    tidy, untidy = torch.zeros(1, 5, 3), torch.randn(1, rows, 3) * torch.tensor([0, 1e30, 1])
    tidy[0, :count], untidy[0, torch.randperm(rows)[:count]] = entities, entities
    features = encoder([untidy])
    torch.testing.assert_close(features, encoder([tidy]))
    assert all(x.isfinite().all() for x in torch.autograd.grad(features.sum(), [*encoder.parameters()]))
    tidy[0, 0] = torch.tensor([1.0, 4.0, -4.0])
    assert not torch.allclose(features, encoder([tidy]))


def test_only_real_entities_of_present_agents_count_in_the_statistics():
    encoder = make_encoder(EntityTable(-np.inf, np.inf, (3, 2)), network_settings({}))
    tables = torch.tensor([[[1, 1], [99, 0], [3, 1]], [[99, 0], [8, 1], [99, 0]], [[99, 1]] * 3]).float()
    encoder.track([tables], torch.tensor([True, True, False]))
    moments = encoder.parts[0].moments
    assert [moments.mean.item(), moments.std.item()] == pytest.approx([4, (26 / 3) ** 0.5])


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """On default network settings."""
    out = tmp_path_factory.mktemp("sets") / "run"
    return short_run(out, Basket, steps=2000, rollout_length=25, eval_episodes=0, env={"limit": 4})


def share_right(team, env):
    right = []
    for seed in range(8):
        obs, _ = env.reset(seed)
        while env.agents:
            obs, rewards, *_ = env.step(team.act(obs))
            right += rewards.values()
    return np.mean(right)


def test_a_policy_learns_from_sets_and_plays_longer_ones(trained):
    assert share_right(load_policy(trained, greedy=True), Basket(agents=4, most=9, stack=True)) > 0.9
    scores = evaluate_run(trained, episodes=10, env_options={"agents": 3, "most": 9, "limit": 9})
    assert scores.means["eval/return/agent_2"] > 4.5


def test_another_run_takes_the_policy_with_longer_sets_and_keys_in_another_order(trained, tmp_path):
    agents = {"agent_0": {"algo": "frozen", "source": trained}, "agent_1": {"init_from": trained, "lr": 0}}
    run = short_run(tmp_path / "run", Basket, steps=40, env={"most": 7, "flipped": True}, agents=agents)
    assert lines_of(run)[-1]["eval/return/mean"] > 4.5


def test_an_exported_policy_takes_any_number_of_rows(trained):
    session, team = onnxruntime.InferenceSession(export_run(trained)["agent_0"]), load_policy(trained)
    env = Basket(most=20)
    for seed in range(6):
        obs = env.reset(seed)[0]["agent_0"]
        table = PaddedSequence(env.sight["items"], max(len(obs["items"]), 1)).pad(obs["items"])
        (found,) = session.run(["probabilities"], {"obs.items": table[None], "obs.time": np.array([0])})
        np.testing.assert_allclose(
            found[0], team.action_probabilities({"agent_0": obs})["agent_0"], atol=1e-5
        )


def stacked(env):
    return FrameStack(env, 2)


@pytest.mark.parametrize(
    "chosen",
    [
        ON_POLICY | {"algo": "mat", "encoder": "attention", "attention_heads": 2},
        ON_POLICY | {"algo": "rmappo", "encoder": "attention", "wrapper": stacked, "critic_input": "joined"},
        OFF_POLICY | {"algo": "qmix", "env": {"in_state": 2}},
        OFF_POLICY | {"algo": "masac", "env": {"limit": 4}},
    ],
    ids=lambda chosen: chosen["algo"],
)
@pytest.mark.thorough(but=["rmappo", "qmix"])
def test_a_run_on_sets_resumes_exactly(tmp_path, chosen):
    chosen = chosen | {"steps": 240, "log_interval": 4}
    whole = short_run(tmp_path / "whole", Basket, **chosen)
    resumed = resume(stopped_run(tmp_path / "stopped", Basket, **chosen), quiet=True)
    assert (learned_by(resumed), lines_of(resumed)) == (learned_by(whole), lines_of(whole))


def test_a_team_model_plays_sets_of_unequal_lengths(tmp_path):
    team = load_policy(short_run(tmp_path / "run", Basket, model="attention", env={"limit": 4}, steps=40))
    obs = {f"agent_{i}": {"items": np.ones((count, 2)), "time": 0} for i, count in enumerate((0, 9, 2))}
    assert team.act(obs).keys() == obs.keys()


def says_if_any_is_large(obs):
    return int(any(first > 8 for first, _ in obs["items"]))


def test_a_scripted_agent_is_given_the_sequence_and_not_its_table(tmp_path):
    agents = {"agent_0": {"algo": "scripted", "function": says_if_any_is_large}}
    assert lines_of(short_run(tmp_path / "run", Basket, steps=40, agents=agents))[-1]["return/agent_0"] == 5


def test_a_set_encoder_is_refused_where_there_is_no_set(tmp_path):
    with pytest.raises(UsageError, match="reads sets of entities, but no agent of mpe/simple_speaker"):
        short_run(tmp_path / "run", encoder="attention")


def test_both_forms_of_the_example_give_the_same_sets():
    example = Path(__file__).parents[2] / "scenarios/set_spread.py"
    plain = make_vec_env(f"{example}:make", env_kwargs={"N": 4})
    tables = load_reference(f"{example}:as_tables")(
        make_vec_env("mpe/simple_spread", compiled=False, env_kwargs={"N": 4})
    )
    np.testing.assert_equal(plain.reset(seed=0)[0], tables.reset(seed=0)[0])
    obs = plain.step(dict.fromkeys(plain.possible_agents, np.ones(1))).current.obs["agent_0"]
    assert [obs[key][0, :, -1].sum() for key in ("landmarks", "others")] == [4, 3]


class Summed(SetEncoder):
    class Settings(Settings):
        sum_width: int = 3

    def __init__(self, features, settings):
        super().__init__()
        self.layer = nn.Linear(features, settings.sum_width, bias=False)

    def forward(self, entities, valid):
        return self.layer(entities).sum(1)


class Flat(nn.Module):
    def __init__(self, space):
        super().__init__()

    def forward(self, obs):
        return obs["items"].flatten(1)


def test_of_users_encoders_only_a_set_encoder_takes_longer_sets(tmp_path):
    short, long = {"steps": 40, "env": {"limit": 4}}, {"agent_0": {"items": np.ones((9, 2)), "time": 0}}
    team = load_policy(short_run(tmp_path / "summed", Basket, encoder=Summed, sum_width=5, **short))
    assert team.act(long) and team.module("agent_0").inputs.width == 5 + 1 + 6
    with pytest.raises(UsageError, match=r"'agent_0': expected at most 4 .* found 9 at \['items'\]"):
        load_policy(short_run(tmp_path / "flat", Basket, encoder=Flat, **short)).act(long)
