"""Users' own learners, models, critics and mixers, and schedules."""

import json
from typing import Annotated

import numpy as np
import pytest
import torch
from gymnasium.spaces import Discrete
from torch import nn

from marl_runtime import extend, load_policy, resume
from marl_runtime.errors import UsageError
from marl_runtime.learners.on_policy import minibatch_sgd
from tests.harness import Harness
from tests.learners.test_learning import scores
from tests.tasks import Cues, Ragged, Task, TwoStepGame, numbers
from tests.training.runs import OFF_POLICY, ON_POLICY, learned_by, lines_of, short_run
from tests.training.test_resume import stopped_run


class Wide(nn.Sequential):
    class Settings(extend.Settings):
        units: int = 32

    def __init__(self, inputs, outputs, settings):
        super().__init__(nn.Linear(inputs, settings.units), nn.ReLU(), nn.Linear(settings.units, outputs))


class Sum(nn.Module):
    def __init__(self, agents, inputs, settings):
        super().__init__()

    def forward(self, values, state, alive):
        return values.sum(-1)


@pytest.mark.parametrize("algo", ["mappo", "maddpg"])
def test_own_models_and_critics_learn(algo):
    assert scores(Cues, algo, model=Wide, critic=Wide) == {"scout": 1, "guard": 2}


def test_qmix_with_a_sum_for_its_mixer_is_vdn():
    own = {"epsilon_end": 1, "td_lambda": 0, "share": False, "steps": 3000}
    assert scores(TwoStepGame, "qmix", mixer=Sum, **own)["first"] == 7


class Method(extend.PPO):
    class Settings(extend.PPO.Settings):
        lr: extend.Scheduled = 0.125
        critic: str = Wide
        depth: Annotated[int, extend.LEARNER_WIDE] = 1


def test_a_class_declares_settings_and_defaults_that_win_over_a_preset():
    agents = {"listener_0": {"depth": "2", "units": 5}}
    speaker, listener = Harness("mpe/simple_speaker_listener", algo=Method, agents=agents).learners
    assert (speaker.settings.lr, speaker.settings.gamma, listener.settings.depth) == (0.125, 0.87, 2)
    assert [x.critics[0].network.output.module[0].out_features for x in (speaker, listener)] == [32, 5]


class Counting(Task):
    length = 9
    spaces = dict.fromkeys(("a_0", "a_1"), (numbers(1), Discrete(2)))

    def observe(self, agent):
        return [self.t + 10 * int(agent[-1])]

    def reward(self, agent, actions):
        return 0


class Stores:
    """Stores what each step reached, and logs how far that lies from what it began with."""

    def extra_fields(self, group, step):
        return {"next": group.stack(step.reached.obs)}


class StoringPPO(Stores, extend.PPO):
    def policy_loss(self, group, batch, output):
        loss, logs = super().policy_loss(group, batch, output)
        return loss, logs | {"error": batch.mean((batch.extra["next"] - batch.obs[0] - 1).abs()[..., 0])}


class StoringIQL(Stores, extend.IQL):
    def q_loss(self, batch, outputs, values, targets):
        loss, logs = super().q_loss(batch, outputs, values, targets)
        errors = (batch.extra[0]["next"] - batch.observed.sources[0][0][:-1] - 1).abs()[..., 0]
        return loss + 0 * torch.randn(()), logs | {"error": batch.mean(errors, batch.loss_mask)}


@pytest.mark.parametrize(
    "own", [ON_POLICY | {"algo": StoringPPO, "rnn": "gru"}, OFF_POLICY | {"algo": StoringIQL}]
)
def test_extra_fields_stay_with_their_steps_across_a_resume(tmp_path, own):
    whole, stopped = short_run(tmp_path / "a", Counting, **own), stopped_run(tmp_path / "b", Counting, **own)
    assert {line["train/a/error"] for line in lines_of(whole)[3:]} == {0}
    assert learned_by(resume(stopped, quiet=True)) == learned_by(whole)


class Noisy(extend.PPO):
    """Keeps torch's own optimiser, and tells nobody."""

    def __init__(self, groups, context):
        super().__init__(groups, context)
        self.heads = {"one": nn.Linear(1, 1)}
        self.adam = torch.optim.Adam(self.heads["one"].parameters())

    def observe(self, step):
        self.adam.zero_grad()
        (loss := self.heads["one"](torch.randn(1)).square().sum()).backward()
        self.adam.step()
        self.log(self.groups[0], own=loss)
        super().observe(step)


def test_modules_and_optimisers_in_attributes_are_in_checkpoints(tmp_path):
    whole = short_run(tmp_path / "whole", algo=Noisy, log_interval=4, **ON_POLICY)
    assert lines_of(resume(stopped_run(tmp_path / "run", algo=Noisy, **ON_POLICY), quiet=True)) == lines_of(
        whole
    )


class PlainMean(extend.PPO):
    def policy_loss(self, group, batch, output):
        loss, logs = super().policy_loss(group, batch, output)
        return loss, logs | {"one": torch.ones_like(batch.advantages).mean()}


def test_a_plain_mean_is_right_however_a_minibatch_is_sharded(monkeypatch):
    monkeypatch.setattr(minibatch_sgd, "_SHARD_SIZE", 100)
    monkeypatch.setattr(minibatch_sgd, "_SHARD_SIZE_PER_WEIGHT", 0)
    harness = Harness(Counting, 3, algo=PlainMean, **ON_POLICY)
    harness.advance(10)
    assert harness.learner.logged["a/one"].item() == pytest.approx(1)


class Alternating(extend.PPO):
    calls = 0

    def policy_loss(self, group, batch, output):
        loss, logs = super().policy_loss(group, batch, output)
        self.calls += 1
        return loss, logs | ({"one": 1.0} if self.calls % 2 else {"ten": 10.0, "hundred": 100.0})


def test_a_number_that_is_logged_only_at_times_is_averaged_over_those():
    harness = Harness(Counting, 3, algo=Alternating, **ON_POLICY)
    harness.advance(10)
    logged = [harness.learner.logged[f"a/{name}"].item() for name in ("one", "ten", "hundred")]
    assert logged == pytest.approx([1, 10, 100])


class Halving(nn.Linear):
    """An encoder, a model or a mixer."""

    def forward(self, *inputs):
        return super().forward(self.halved(inputs[len(inputs) // 2])) + (len(inputs) > 1 and inputs[0])

    def halved(self, x):
        return x / 2


class HalvingInPlace(Halving):
    def halved(self, x):
        return x.div_(2)


@pytest.mark.parametrize("part", ["encoder", "model", "mixer"])
def test_a_part_may_change_its_input_in_place(part):
    def weights(kind):
        make = {
            "encoder": lambda space: kind(space.shape[0], 4),
            "model": lambda inputs, outputs, settings: kind(inputs, outputs),
            "mixer": lambda agents, inputs, settings: kind(inputs, 1),
        }[part]
        own = {"algo": "qmix", **OFF_POLICY} if part == "mixer" else {"algo": "mappo", **ON_POLICY}
        harness = Harness("mpe/simple", 4, **own, **{part: make})
        harness.advance(60)
        assert harness.learner.updates
        return harness.team.weights()

    torch.testing.assert_close(weights(HalvingInPlace), weights(Halving), rtol=0, atol=0)


@pytest.mark.parametrize(("algo", "settings"), [("mappo", ON_POLICY), ("maddpg", OFF_POLICY)])
def test_a_weight_that_is_given_new_data_goes_on_learning(algo, settings):
    def weights(change):
        harness = Harness(Counting, 3, algo=algo, **settings)
        for parameter in harness.learner.groups[0].policy.parameters():
            change(parameter)
        harness.advance(80)
        return harness.team.weights()

    rebound = weights(lambda parameter: setattr(parameter, "data", parameter.data / 2))
    torch.testing.assert_close(rebound, weights(lambda parameter: parameter.data.div_(2)), rtol=0, atol=0)


def test_weights_play_without_the_class_that_trained_them(tmp_path):
    run = short_run(tmp_path, Counting, algo=Method, model=Wide, units=3, **ON_POLICY)
    described = tmp_path / "run.json"
    description = json.loads(described.read_text())
    description["members"][0]["settings"] |= {"algo": "gone.py:Method", "critic": "gone.py:Wide"}
    described.write_text(json.dumps(description))
    with pytest.raises(UsageError, match=r"algo = 'gone.py:Method'[\s\S]*--trust"):
        load_policy(run)
    assert load_policy(run, trust=True).act({"a_0": np.float32([0])})["a_0"] in (0, 1)


class Parrot(extend.Player):
    class Settings(extend.Player.Settings):
        word: int = 0

    def act(self, frame):
        return {agent: np.full(self.context.num_envs, self.groups[0].settings.word) for agent in self.agents}


def test_a_player_of_ones_own_also_plays_in_evaluation(tmp_path):
    run = short_run(tmp_path, TwoStepGame, algo=Parrot, word=1, steps=8)
    assert run.evaluation["eval/return/mean"] == 8
    assert load_policy(run).act({"first": np.zeros(3, np.float32)}) == {"first": 1}


def test_a_schedule_is_followed_as_written_and_a_number_decays():
    learner = Harness(Cues, steps=400, lr=[[100, 0.5], ["3e2", 0.1]], critic_lr=0.4, lr_decay=True).learner
    found = []
    for learner.steps in (0, 200, 300):
        found += [learner.optimisers[0]._lr(), learner.critics[0]._optimiser._lr()]
    assert found == pytest.approx([0.5, 0.4, 0.3, 0.2, 0.1, 0.1])


class Picky(extend.PPO):
    @classmethod
    def check(cls, settings, spec):
        raise extend.UsageError("it needs a state()")


class Misdeclared(extend.PPO):
    class Settings(extend.Settings):
        depth: int = 1


class Broadcasting(extend.PPO):
    def policy_loss(self, group, batch, output):
        return batch.mean(output.outputs[..., :1]), {}


def too_narrow(inputs, outputs, settings):
    return nn.Linear(inputs, 7)


@pytest.mark.parametrize(
    ("own", "message"),
    [
        ({"algo": Picky}, "Agent 'mortal': it needs a state"),
        ({"algo": Misdeclared}, r"class Settings\(PPO.Settings\)"),
        ({"algo": Wide}, "must name a subclass of a learner"),
        ({"algo": "mapo"}, "Did you mean 'mappo'.*file.py:Class"),
        ({"algo": Method, "deptth": 2}, "Did you mean 'depth'"),
        ({"aux_coef": 2}, "env.aux_coef.*extending.md"),
        ({"algo": Broadcasting, "rollout_length": 2}, "Sum or squeeze"),
        ({"model": too_narrow}, r"must give shape \(5, 3\).*\(5, 7\)"),
        ({"critic": Sum}, "critic .* failed on a trial batch"),
        ({"model": "atention"}, "Did you mean 'attention'.*file.py:name"),
        ({"model": nn.Tanh}, r"is called with \(inputs, outputs, settings\)"),
        ({"lr": [[5, 1], [5, 2]]}, "steps rise"),
        ({"gamma": [[0, 1]]}, "gamma"),
    ],
)
def test_mistakes_are_named(own, message):
    with pytest.raises(UsageError, match=message):
        Harness(Ragged, **own).advance(2)
