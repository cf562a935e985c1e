import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from marl_runtime import Callback, make_vec_env, resume
from marl_runtime.cli.check import check
from marl_runtime.cli.evaluation import evaluate
from marl_runtime.envs.wrappers import FrameStack, TransformReward
from marl_runtime.errors import Interrupted, MarlError, UsageError
from marl_runtime.experiments.evaluating import evaluate_run
from marl_runtime.runs.checkpoints import load_checkpoint
from marl_runtime.runs.folder import RunFolder
from tests.training.levels import Levels, wrapped_levels
from tests.training.runs import ON_POLICY, learned_by, lines_of, short_run
from tests.training.test_callbacks import SignalAtStep

SETTINGS = ON_POLICY | {"steps": 160, "eval_interval": 80, "log_interval": 20}


def infos_in(metrics, prefix):
    return {key.removeprefix(prefix): value for key, value in metrics.items() if key.startswith(prefix)}


@pytest.mark.parametrize("tells_the_dead", [False, True])
def test_each_agents_last_info_is_averaged(tmp_path, tells_the_dead, capsys):
    run = short_run(tmp_path, Levels, env={"tells_the_dead": tells_the_dead}, **SETTINGS)
    expected = {"score": 2, "own": 4, "won": 1 if tells_the_dead else 0.5, "deep/level": 0}
    lines = lines_of(run)
    assert [infos_in(line, "info/") for line in lines] == [expected] * len(lines)
    assert infos_in(lines[-1], "eval/info/") == infos_in(evaluate_run(run).means, "eval/info/") == expected
    evaluate(run.path, random=["late"])
    check(f"{__name__}:Levels", steps=20)
    printed = capsys.readouterr().out
    assert printed.count("info/score") == 2 and "info/own 4," in printed


def test_compiled_envs_report_their_infos(tmp_path):
    run = short_run(tmp_path, "mpe_original/simple_spread", **SETTINGS)
    assert run.evaluation["eval/info/individual_reward"] < 0 > lines_of(run)[4]["info/individual_reward"]


class Curriculum(Callback):
    def on_start(self, run):
        if not run.step:
            run.env.set_attr("level", 10)

    def on_step(self, run, step):
        if run.step % 12 == 0:
            run.env.call("harder", by=2)


@pytest.mark.parametrize("workers", [0, 1])
def test_a_curriculum_resumes_exactly_and_never_reaches_evaluation(tmp_path, workers, caplog):
    whole = short_run(tmp_path / "whole", wrapped_levels, callbacks=[Curriculum], **SETTINGS)
    with pytest.raises(Interrupted):
        short_run(tmp_path / "run", wrapped_levels, callbacks=[Curriculum, SignalAtStep(92)], **SETTINGS)
    run = resume(tmp_path / "run", workers=workers, quiet=True)
    assert (learned_by(run), lines_of(run)) == (learned_by(whole), lines_of(whole))
    assert lines_of(run)[0]["info/deep/level"] == 10 and lines_of(run)[-1]["info/deep/level"] > 30
    assert run.evaluation["eval/return/team"] == 0 and not caplog.text


class SavedLevels(Levels):
    def state_dict(self):
        return self.level

    def load_state_dict(self, state):
        self.level = state


@settings(max_examples=60, derandomize=True, deadline=None)
@given(
    st.sampled_from([wrapped_levels, SavedLevels]),
    st.lists(st.sampled_from(["step"] * 6 + ["set", "set", "call", "reset"]), max_size=40),
)
def test_changes_at_any_time_survive_a_snapshot(scenario, events):
    actions = dict.fromkeys(Levels.possible_agents, np.zeros(3, int))
    with make_vec_env(scenario, 3) as first, make_vec_env(scenario, 3) as second:
        first.reset(seed=0)
        for index, event in enumerate(events):
            arguments = {"step": [actions], "set": ["level", index], "call": ["harder"], "reset": []}[event]
            getattr(first, "set_attr" if event == "set" else event)(*arguments)
        assert second.restore(first.snapshot())
        for name in ("level", "first_level", "left"):
            assert second.get_attr(name) == first.get_attr(name)


def test_setting_an_attribute_again_and_again_keeps_snapshots_small():
    with make_vec_env(Levels) as env:
        env.reset(seed=0)
        for level in range(200):
            env.set_attr("level", level)
            env.step(dict.fromkeys(Levels.possible_agents, np.zeros(1, int)))
        assert len(env.snapshot()["changes"]["changes"]) < 40
        with pytest.raises(MarlError, match="Did you mean 'level'"):
            env.set_attr("levl", 1)


def shaped(env):
    return TransformReward(env, lambda rewards: rewards + 100)


def test_shaping_and_training_options_do_not_colour_the_score(tmp_path):
    options = {"env": {"level": 1}, "eval_env": {"level": 5}, "train_wrapper": shaped}
    run = short_run(tmp_path, Levels, **SETTINGS | options)
    last = lines_of(resume(run, steps=200, quiet=True))[-1]
    assert (last["return/early"], last["eval/return/early"]) == (101, 5)
    assert evaluate_run(run).means["eval/return/early"] == 5
    assert evaluate_run(run, env_options={"level": 7}).means["eval/return/early"] == 7


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"train_wrapper": lambda env: FrameStack(env, 2)}, "train_wrapper .* changes the spaces"),
        ({"eval_env": {"N": 4}}, "eval_env .* changes the spaces"),
        ({"best_metric": "success"}, "such as eval/info/success"),
        ({"best_metric": "info/success", "eval_episodes": 0}, "needs evaluations"),
    ],
)
def test_what_evaluation_cannot_do_is_refused(tmp_path, options, message):
    with pytest.raises(UsageError, match=message):
        short_run(tmp_path, "mpe/simple_spread", **options)


class Contrary(Levels):
    """It pays for action 0, and reports action 1."""

    def step(self, actions):
        obs, rewards, *ends, _ = super().step(actions)
        paid = {agent: -float(actions[agent]) for agent in rewards}
        return obs, paid, *ends, {agent: {"ones": actions[agent]} for agent in rewards}


class Steer(Callback):
    """The team takes action 1 at the first evaluation only."""

    def on_update(self, run):
        for group in run.team.groups:
            bias = [x for x in group.policy.parameters() if x.shape == (2,)][-1]
            bias.data.copy_(torch.tensor([0.0, 20.0 if run.step == 80 else -20.0]))


@pytest.mark.parametrize(("metric", "step"), [("", 160), ("info/ones", 80), ("-eval/info/ones", 160)])
def test_an_info_can_choose_the_best_policy(tmp_path, metric, step):
    run = short_run(tmp_path, Contrary, best_metric=metric, callbacks=[Steer], **SETTINGS)
    assert load_checkpoint(RunFolder(run))["best"]["step"] == step
    assert evaluate_run(run, which="best").means["eval/info/ones"] == (step == 80)
