"""Models that look across agents: who can reach whom, what they learn, and how they are played."""

import numpy as np
import onnxruntime
import pytest
import torch
from gymnasium.spaces import Dict, Discrete, MultiBinary
from hypothesis import given, settings
from hypothesis import strategies as st

from marl_runtime import load_policy, resume
from marl_runtime.errors import UsageError
from marl_runtime.experiments.exporting import export_run
from marl_runtime.networks.registry import network_settings
from marl_runtime.networks.team_models.base import TeamView, make_team_model
from tests.harness import Harness
from tests.learners.test_learning import scores
from tests.learners.test_ppo import tasks_given_to
from tests.tasks import Ragged, Task, numbers
from tests.training.runs import OFF_POLICY, ON_POLICY, learned_by, short_run
from tests.training.test_resume import stopped_run

MODELS = ["mean_messages", "attention", "transformer"]


@pytest.mark.parametrize("name", MODELS)
@settings(max_examples=10, derandomize=True, deadline=None)
@given(seed=st.integers(0, 1000), agents=st.integers(1, 6))
def test_an_agent_is_moved_by_exactly_its_living_neighbours(name, seed, agents):
    torch.manual_seed(seed)
    model = make_team_model(
        "model", 3, network_settings({"model": name, "hidden": [4], "attention_heads": 2})
    )
    team = TeamView.of(torch.rand(1, agents) < 0.7, torch.rand(1, agents, agents) < 0.6)
    jacobian = torch.autograd.functional.jacobian(lambda x: model(x, team), torch.randn(1, agents, 4))
    assert torch.equal(jacobian[0, :, :, 0].abs().sum((1, 3)) > 0, team.links[0])


def test_the_decoder_reads_exactly_the_actions_of_earlier_agents():
    torch.manual_seed(0)
    model = make_team_model("model", 4, network_settings({"model": "transformer", "hidden": [4]}))
    features = torch.randn(1, 4, 4)
    jacobian = torch.autograd.functional.jacobian(lambda x: model.decode(features, x), torch.randn(1, 4, 4))
    assert torch.equal(jacobian[0, :, :, 0].abs().sum((1, 3)) > 0, torch.ones(4, 4).tril(-1) > 0)


@pytest.mark.parametrize("own", [{"algo": "mat"}, {"algo": "mat", "rnn": "gru"}, {"model": "mean_messages"}])
def test_the_update_scores_actions_as_they_were_drawn(own):
    harness = Harness(
        Ragged, 3, hidden=[8], output_gain=3, rollout_length=13, chunk_length=5, epochs=1, **own
    )
    seen = tasks_given_to(harness.learner)
    harness.advance(26)
    assert [found.shape[-1] for *_, found in seen] == [3, 3]
    assert max(found.abs().max() for *_, found in seen) < 1e-5


class Whisper(Task):
    """Only the lookout sees the cue, which the runner must answer. Without messages that pays 0.5."""

    spaces = {  # noqa: RUF012
        "runner": (Dict(hears=MultiBinary(3)), Discrete(2)),
        "lookout": (Dict(hears=MultiBinary(3), cue=numbers(1)), Discrete(1)),
        "idler": (Dict(hears=MultiBinary(3)), Discrete(2)),
    }
    hears = (0, 1, 0)

    def begin(self):
        self.cue = self.rng.integers(2)

    def _observations(self):
        own = {agent: {"cue": np.float32([self.cue])} if agent == "lookout" else {} for agent in self.agents}
        return {agent: {"hears": np.int8(self.hears)} | own[agent] for agent in self.agents}

    def reward(self, agent, actions):
        return actions["runner"] == self.cue


class Deaf(Whisper):
    hears = (0, 0, 1)


@pytest.mark.parametrize(
    ("algo", "model"),
    [("mappo", "mean_messages"), ("mat", "transformer"), ("qmix", "attention"), ("maddpg", "mean_messages")],
)
def test_unlike_agents_learn_to_tell_each_other(algo, model):
    assert scores(Whisper, algo, model=model, neighbours="hears")["runner"] == 1


def test_but_not_past_the_neighbour_graph():
    assert scores(Deaf, "mappo", model="attention", neighbours="hears")["runner"] < 0.65


@pytest.mark.parametrize(
    "own", [ON_POLICY | {"algo": "mat", "rnn": "gru"}, OFF_POLICY | {"algo": "masac", "model": "attention"}]
)
@pytest.mark.thorough(but=["own0"])
def test_a_team_resumes_exactly(tmp_path, own):
    whole, stopped = (
        short_run(tmp_path / "whole", Ragged, **own),
        stopped_run(tmp_path / "stopped", Ragged, **own),
    )
    assert learned_by(resume(stopped, quiet=True)) == learned_by(whole)


@pytest.mark.thorough
def test_the_loaded_and_the_exported_team_act_as_the_trained_one(tmp_path):
    run = short_run(tmp_path, Ragged, algo="mat", rnn="gru", output_gain=1, **ON_POLICY | {"steps": 40})
    (file,) = set(export_run(run).values())
    session, team, env = onnxruntime.InferenceSession(file), load_policy(run, greedy=True), Ragged()
    given_names, names = [x.name for x in session.get_inputs()], [x.name for x in session.get_outputs()]
    observations, _ = env.reset(
        seed=next(x for x in range(99) if env.reset(x) and env.death + 1 < env.length)
    )
    hidden = {f"{agent}.memory": np.zeros((1, 8), np.float32) for agent in env.agents}
    while env.agents:
        inputs = dict(hidden)
        for agent, (space, _) in env.spaces.items():
            inputs[f"{agent}.alive"] = np.array([agent in env.agents])
            inputs[f"{agent}.obs"] = observations.get(agent, np.ones(space.shape, np.float32))[None]
        found = dict(zip(names, session.run(None, {x: inputs[x] for x in given_names}), strict=True))
        actions = team.act({agent: observations[agent] for agent in env.agents})
        for agent, action in actions.items():
            np.testing.assert_allclose(found[f"{agent}.action"][0], action, atol=1e-5)
        hidden = {name: found[name.replace("memory", "next_memory")] for name in hidden}
        observations = env.step(actions)[0]


def test_a_frozen_or_warm_started_team_keeps_its_team_model(tmp_path):
    own = ON_POLICY | {"model": "attention", "output_gain": 1, "steps": 40}
    source = short_run(tmp_path / "source", Ragged, **own)
    frozen = short_run(tmp_path / "frozen", Ragged, algo="frozen", source=source, steps=8)
    warm = short_run(tmp_path / "warm", Ragged, init_from=source, seed=1, **own | {"steps": 8})
    observations, _ = Ragged().reset(seed=0)
    expected, *others = (load_policy(run, greedy=True).act(observations) for run in (source, frozen, warm))
    for found in others:
        np.testing.assert_equal(found, expected)


def test_opposed_sides_get_a_team_model_each():
    harness = Harness("mpe/simple_tag", model="attention")
    assert [[len(group.agents) for group in groups] for groups in harness.team.linked()] == [[3], [1]]


@pytest.mark.parametrize(
    ("scenario", "own", "message"),
    [
        (Ragged, {"algo": "happo", "model": "attention"}, "one after another cannot share"),
        (Ragged, {"algo": "maddpg", "model": "transformer"}, "Use mat or mappo"),
        ("classic/tictactoe", {"algo": "mat"}, "turn-based"),
        (Ragged, {"model": "attention", "agents": {"mortal": {"hidden": [8]}}}, "one last width of hidden"),
        (Ragged, {"model": "attention", "neighbours": "hears"}, "needs a Dict observation"),
        (Whisper, {"neighbours": "hears"}, "team model"),
        (Ragged, {"model": "attention", "attention_heads": 3}, "must divide"),
        (Ragged, {"attention_heads": 2}, "belongs to .*model = 'attention'"),
        (Ragged, {"algo": "ippo", "critic": "attention"}, "critic_input must be"),
    ],
)
def test_what_cannot_work_is_refused(scenario, own, message):
    with pytest.raises(UsageError, match=message):
        Harness(scenario, **own)
