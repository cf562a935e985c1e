"""Extensions as researchers write them: from scratch, with second optimisers, with any settings."""

import sys
from collections import defaultdict
from pathlib import Path

import pytest
import torch
from mpe2 import simple_speaker_listener_v4
from torch import nn

from marl_runtime import extend, load_critics, resume
from marl_runtime.errors import UsageError
from marl_runtime.experiments.evaluating import evaluate_run
from marl_runtime.learners.optimiser import Target
from marl_runtime.references.loading import load_reference
from marl_runtime.runs.saved_team import load_team
from tests.harness import Harness
from tests.learners.test_extending import Sum, Wide
from tests.tasks import Cues, Ragged
from tests.training.runs import OFF_POLICY, ON_POLICY, SPEAKER_LISTENER, comparable, learned_by, short_run
from tests.training.test_resume import stopped_run

REINFORCE = f"{Path(__file__).parents[2].as_posix()}/scenarios/reinforce.py:Reinforce"


def test_a_learner_from_scratch_reads_its_observations(tmp_path):
    run = short_run(tmp_path, Cues, algo=REINFORCE, horizon=2, num_envs=16, steps=2400, lr=0.03, hidden=[16])
    assert (run.evaluation["eval/return/scout"], run.evaluation["eval/return/guard"]) == (1, 2)


class Rescoring(load_reference(REINFORCE)):
    def loss(self, group, steps, output):
        actions, drawn, acted = (
            torch.stack([x[k] for x in steps]) for k in ("actions", "log_probs", "loss_mask")
        )
        torch.testing.assert_close(group.policy.head.score(output.outputs, actions)[0][acted], drawn[acted])
        self.log(group, checked=acted.sum())
        return super().loss(group, steps, output)


def test_policies_repeat_what_they_played_across_deaths_and_resets(tmp_path):
    settings = {"rnn": "gru", "model": "attention", "normalize_obs": False, "output_gain": 1.0, "hidden": [8]}
    run = short_run(tmp_path, Ragged, algo=Rescoring, horizon=15, steps=120, eval_episodes=0, **settings)
    assert "checked" in repr(learned_by(run))


class Drifting(extend.Learner):
    """None of its attributes holds the policies' weights."""

    def __init__(self, groups, context):
        super().__init__(groups, context)
        self.policies, self.kind = extend.Policies(groups, context), nn.Linear
        self.nested = defaultdict(list, layers=[nn.Linear(1, 1)])

    def act(self, frame):
        return self.policies.act(frame)[0]

    def observe(self, step):
        super().observe(step)
        self.updates += 1
        self.nested["layers"][0].bias.data += 1
        for group in self.groups:
            for module in (group.policy.output, group.team_model.say[0]):
                module.bias.data += self.nested["layers"][0].bias.data / 1000


def test_a_checkpoint_has_the_policies_and_nested_modules_of_any_learner(tmp_path):
    settings = {"algo": Drifting, "model": "mean_messages", "hidden": [8], "steps": 40, "eval_episodes": 0}
    whole = short_run(tmp_path / "whole", **settings)
    resumed = resume(stopped_run(tmp_path / "stopped", at=20, **settings), quiet=True)
    assert comparable(load_team(resumed).weights()) == comparable(load_team(whole).weights())


def ppo(**settings):
    return Harness(SPEAKER_LISTENER, hidden=[8], **settings).learners


def test_state_that_a_new_learner_cannot_take_is_not_lost_in_silence(caplog):
    (old,), (new,) = ppo(), ppo()
    old.made_later = nn.Linear(1, 1)
    new.load_state_dict(old.state_dict())
    assert "PPO.made_later" in caplog.text


def test_two_optimisers_both_move_the_weights_that_they_share():
    (learner,) = ppo()
    policy = learner.groups[0].policy
    second = learner.make_optimiser(policy.output, learner.settings)
    for optimiser in (learner.optimisers[0], second):
        before = policy.output.bias.detach().clone()
        optimiser.minimise(policy.output.bias.sum())
        assert (policy.output.bias < before).all()
    with pytest.raises(UsageError, match="extra_modules"):
        learner.make_optimiser(nn.ModuleList([policy, nn.Linear(1, 1)]), learner.settings)


def test_a_target_has_the_untrained_tensors_that_its_network_is_given_later():
    (learner,), network = (
        ppo(),
        nn.Sequential(nn.Linear(2, 2).requires_grad_(False), nn.BatchNorm1d(2)).eval(),
    )
    target = Target(network, learner.make_optimiser(network, learner.settings))
    network[0].weight += 1
    network[1].running_mean += 1
    assert torch.equal(target.network(torch.ones(3, 2)), network(torch.ones(3, 2)))


class Typed(extend.PPO):
    class Settings(extend.PPO.Settings):
        limit: float | None = 1.0
        data: Path = Path("demonstrations")
        gamma: float = 0.5
        units: int = 7


@pytest.mark.parametrize(
    "settings",
    [
        ON_POLICY | {"algo": Typed, "limit": None, "lr": [[0, 1e-3], [100, 0]]},
        OFF_POLICY | {"algo": "masac", "model": Wide, "critic": Wide, "warmup_steps": 20},
    ],
)
def test_a_run_of_own_parts_resumes_and_shows_its_critics(tmp_path, settings):
    run = resume(short_run(tmp_path, steps=40, eval_episodes=0, **settings), steps=60, quiet=True)
    observations, _ = simple_speaker_listener_v4.parallel_env().reset(seed=0)
    assert load_critics(run).values(observations).keys() == observations.keys()
    assert getattr(load_team(run).groups[0].settings, "limit", None) is None


def test_a_run_is_evaluated_without_the_notebook_that_defined_its_learner(tmp_path, monkeypatch):
    with monkeypatch.context() as notebook:
        learner = type("InNotebook", (extend.PPO,), {"__module__": "__main__"})
        notebook.setattr(sys.modules["__main__"], "InNotebook", learner, raising=False)
        run = short_run(tmp_path, algo=learner, steps=40, eval_episodes=0, **ON_POLICY)
    assert "return/mean" in repr(evaluate_run(run, episodes=2))


class Tempered(Sum):
    class Settings(extend.Settings):
        temperature: float = 1.0


def test_settings_of_a_whole_learner_stay_so_when_users_declare_them():
    assert [x.settings.gamma for x in ppo(algo=Typed, agents={"listener_0": {"gamma": 0.9}})] == [0.5, 0.9]
    with pytest.raises(UsageError, match="need one temperature"):
        ppo(algo="qmix", mixer=Tempered, agents={"listener_0": {"temperature": 2}})


def test_a_learners_default_wins_over_that_of_its_model():
    assert ppo(algo=Typed, model=Wide)[0].settings.units == 7


class Narrow(Wide):
    class Settings(extend.Settings):
        units: int = 2


class Leaky(Wide):
    class Settings(Wide.Settings):
        alpha: float = 0.9


class Seeded(extend.PPO):
    class Settings(extend.PPO.Settings):
        seed: int = 3


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"model": Wide, "critic": Narrow}, "both declare 'units'"),
        ({"algo": "masac", "model": Leaky}, "'alpha', which is a built-in setting"),
        ({"algo": Seeded}, "'seed', which is the run's own"),
    ],
)
def test_a_name_that_would_mean_two_things_is_refused(settings, message):
    with pytest.raises(UsageError, match=message):
        ppo(**settings)
