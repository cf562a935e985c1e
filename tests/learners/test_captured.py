"""A run that repeats recordings must give the bits of one that Python runs, whatever is done to it."""

import copy
import itertools
from types import SimpleNamespace

import pytest
import torch

from marl_runtime.capture import captured, lanes
from marl_runtime.capture.program import Program, Tape
from marl_runtime.capture.race import Race
from marl_runtime.capture.recording import Recorder
from marl_runtime.errors import UsageError
from marl_runtime.learners import losses
from marl_runtime.learners.off_policy import actor_critic
from marl_runtime.learners.off_policy.sac import SAC
from marl_runtime.networks.layers import Dense
from tests.harness import ON_POLICY, Harness
from tests.tasks import Ragged

TALK = "mpe/simple_speaker_listener"
SCHEDULE = [[0, 0.01], [400, 0.001]]


@pytest.fixture(autouse=True)
def lanes_for_any_size(monkeypatch):
    monkeypatch.setattr(captured, "_LEAST_SECONDS_FOR_THREADS", 0)
    monkeypatch.setattr(lanes, "_WAKING", 0)
    monkeypatch.setattr(lanes, "_HANDOVER", 0)


def train(first_calls, scenario, algo, meddle=None, **settings):
    """The weights and logs, and how often acting and learning were repeated without Python."""
    if algo in ON_POLICY:
        settings = {"rollout_length": 8, "epochs": 2, "minibatches": 2, "entropy_coef": SCHEDULE} | settings
    else:
        settings = {"warmup_steps": 32, "batch_size": 50, "updates_per_step": 1 / 8} | settings
        settings |= {"epsilon_start": 0.9, "epsilon_steps": 1000, "sequence_length": 2, "burn_in": 0}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(captured, "FIRST_CALLS", first_calls)
        harness = Harness(scenario, 8, 400, 3, algo=algo, hidden=[16, 16], lr=SCHEDULE, **settings)
        learner = harness.learner
        harness.advance(20 if algo in ON_POLICY else 14)
        if meddle:
            meddle(learner, patch)
        harness.advance(4)
    updates = (
        [each.of_shard for each in learner.sgd._gradients.values()]
        if algo in ON_POLICY
        else [learner._update]
    )
    repeats = learner.actors._step.repeats, sum(each.repeats for each in updates)
    learner.close()
    return (harness.team.weights(), learner.logged, torch.get_rng_state()), repeats


def assert_same_run(*arguments, **settings):
    (expected, never), (found, repeats) = (train(calls, *arguments, **settings) for calls in (10**9, 1))
    torch.testing.assert_close(found, expected, rtol=0, atol=0)
    assert never == (0, 0)
    return repeats


@pytest.mark.parametrize(
    ("scenario", "algo", "settings"),
    [
        (Ragged, "rmappo", {"layer_norm": True, "value_clip": 0.2}),
        (TALK, "mat", {}),
        (Ragged, "masac", {"prioritized": True, "n_step": 1}),
        (TALK, "rmatd3", {"input_norm": True, "updates_per_step": 1 / 4}),
        (TALK, "rqmix", {"target_interval": 2, "td_lambda": 0.5, "updates_per_step": 1 / 4}),
        (TALK, "hasac", {"updates_per_step": 1 / 4}),
    ],
)
def test_repeats_give_pythons_bits(scenario, algo, settings):
    acting, learning = assert_same_run(scenario, algo, **settings)
    assert acting > 5 and learning > 0


def hook(learner, patch):
    counter = itertools.count()
    learner.groups[0].policy.output.register_forward_hook(lambda module, x, y: y + next(counter) % 3)


def replace_a_function(learner, patch):
    patch.setattr(actor_critic, "value_error", lambda *arguments: losses.value_error(*arguments).sqrt())


def replace_a_method(learner, patch):
    patch.setattr(Dense, "forward", lambda self, x: torch.nn.Linear.forward(self, x).sin())


def shadow_a_method(learner, patch):
    learner.next_bonuses = lambda batch, following: None


def change_a_setting(learner, patch):
    learner.settings = learner.settings.model_copy(update={"huber_delta": 0.01})


def change_a_layer(learner, patch):
    learner.groups[0].policy.hidden[0].activation = "tanh"


def swap_a_weight(learner, patch):
    bias = learner.groups[0].policy.output.bias
    bias.data = torch.arange(len(bias)).float()


def change_a_class(learner, patch):
    learner.__class__ = Moody


MEDDLING = [hook, replace_a_function, replace_a_method, shadow_a_method, change_a_class]


@pytest.mark.parametrize("meddle", [*MEDDLING, change_a_setting, change_a_layer, swap_a_weight])
def test_a_change_in_the_middle_of_a_run_takes_effect(meddle):
    assert min(assert_same_run(TALK, "masac", meddle)) > 0


@pytest.mark.parametrize(("algo", "is_trained"), [("mappo", False), ("masac", False), ("qmix", True)])
def test_freezing_or_unfreezing_in_the_middle_of_a_run_is_refused(algo, is_trained):
    def encoder(space):
        return torch.nn.Linear(space.shape[0], 4).requires_grad_(is_trained)

    def switch(learner, patch):
        learner.groups[0].policy.requires_grad_(not is_trained)

    with pytest.raises(UsageError, match=rf"weight '.*weight' was {'' if is_trained else 'un'}frozen"):
        train(1, TALK, algo, switch, encoder=encoder)


class Moody(SAC):
    """For its first updates its loss looks like a pure function."""

    calls = 0

    def critic_loss(self, *arguments):
        self.calls += 1
        loss, logs = super().critic_loss(*arguments)
        return (loss * torch.rand(()) if self.calls > 2 else loss), logs | {"calls": self.calls}


def test_a_users_loss_is_left_to_python_but_its_acting_is_not():
    acting, learning = assert_same_run(TALK, f"{__file__}:Moody")
    assert acting > 5 and learning == 0


class Curious(SAC):
    """All of its update is ours, but reads an object that it changes."""

    def observe(self, step):
        self.settings = SimpleNamespace(**dict(self.settings)) if not self.steps else self.settings
        self.settings.huber_delta = 0.01 if self.steps > 120 else 0.0
        super().observe(step)


def test_a_users_object_is_watched_like_ours():
    assert assert_same_run(TALK, f"{__file__}:Curious")[1] > 0


def test_a_hook_that_is_removed_stops_acting():
    def freeze_for_a_while(learner, patch):
        with learner.groups[0].policy.output.weight.register_hook(torch.zeros_like):
            for _ in range(12):
                learner._learn()

    assert_same_run(TALK, "masac", freeze_for_a_while)


class Divided(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.by = 1.0

    def forward(self, x):
        return x / self.by


@pytest.mark.filterwarnings("ignore:.*torch.jit.script")
def test_a_scripted_module_follows_its_attributes():
    module = torch.jit.script(Divided())
    function = captured.Captured(module)
    assert {function(torch.ones(1)).item() for _ in range(50)} == {1}
    module.by = 2.0
    assert function(torch.ones(1)).item() == 0.5


@torch.no_grad()
def test_each_batch_counts_once_in_running_statistics():
    layer = torch.nn.BatchNorm1d(1, momentum=0.01)
    function = captured.Captured(layer)
    for _ in range(50):
        function(torch.ones(2, 1))
    assert layer.running_mean.item() == pytest.approx(1 - 0.99**50)


def test_a_copy_of_a_captured_function_starts_afresh():
    function = captured.Captured(torch.neg)
    assert [function(torch.ones(1)).item() for _ in range(50)] == [-1] * 50 and function.repeats
    assert copy.deepcopy(function).repeats == 0


def test_the_faster_program_gets_the_calls_despite_an_interruption_and_loses_them_when_it_slows():
    race, turns = Race(), []
    for call in range(400):
        turns.append(race.turn)
        race.report(1000 if call == 100 else [2, 1 if call < 200 else 50][race.turn])
    assert sum(turns[:200]) > 180 and sum(turns[200:]) < 20


def test_an_operator_is_not_taken_for_another_with_the_same_types():
    x, recorder = torch.zeros(3), Recorder()
    with recorder.undone_afterwards():
        ends = [x.max(), x.min()]
    assert Program(Tape(recorder, [x], ends), 1)([torch.tensor([3.0, 7.0, 5.0])]) == [7, 3]


def test_an_error_in_any_lane_reaches_the_caller():
    table, indices, recorder = torch.arange(5.0), [torch.tensor([1]), torch.tensor([2])], Recorder()
    with recorder.undone_afterwards():
        total = table.index_select(0, indices[0]) + table.index_select(0, indices[1])
    program = Program(Tape(recorder, indices, [total]), 2)
    assert program.lanes == 2
    for bad in ([9, 0], [0, 9]):
        with pytest.raises((RuntimeError, IndexError), match="out of range"):
            program(torch.tensor(bad)[:, None].unbind())
    assert program([torch.tensor([3]), torch.tensor([4])])[0].item() == 7
    program.close()
