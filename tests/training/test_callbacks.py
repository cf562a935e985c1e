import json
import sys
from dataclasses import dataclass
from types import SimpleNamespace
from unittest.mock import Mock

import numpy as np
import pytest
import torch

from marl_runtime import Callback, resume
from marl_runtime.config.overrides import parse_assignments
from marl_runtime.errors import Interrupted, UsageError
from marl_runtime.experiments.evaluating import evaluate_run
from tests.projects import own_imports, write  # noqa: F401
from tests.training.runs import ON_POLICY, learned_by, lines_of, short_run
from tests.training.test_resume import SignalAt

HOOKS = ("on_start", "on_step", "on_update", "on_log", "on_evaluation", "on_end")
SETTINGS = ON_POLICY | {"steps": 160, "eval_interval": 80, "log_interval": 20, "env": {"max_cycles": 5}}


def run_with(out, *callbacks, **settings):
    return short_run(out, callbacks=list(callbacks), **SETTINGS | settings)


def hooked(hook, action):
    return type("Hooked", (Callback,), {hook: lambda self, run, *_: action(run)})()


def test_hooks_come_in_order_and_change_nothing(tmp_path):
    calls = []
    notes = [hooked(hook, lambda run, hook=hook: calls.append((run.step, hook))) for hook in HOOKS]
    run, plain = run_with(tmp_path / "run", *notes), run_with(tmp_path / "plain")
    assert (learned_by(run), lines_of(run)) == (learned_by(plain), lines_of(plain))
    steps = {hook: [step for step, called in calls if called == hook] for hook in HOOKS}
    assert steps == {
        "on_start": [0],
        "on_step": list(range(4, 161, 4)),
        "on_update": [40, 80, 120, 160],
        "on_log": list(range(20, 161, 20)),
        "on_evaluation": [80, 160],
        "on_end": [160],
    }
    assert [hook for _, hook in calls[-5:]] == ["on_step", "on_update", "on_evaluation", "on_log", "on_end"]


def test_every_hook_can_log(tmp_path):
    loggers = [hooked(hook, lambda run, hook=hook: run.log(hook, torch.tensor(run.step))) for hook in HOOKS]
    lines = lines_of(run_with(tmp_path, *loggers, hooked("on_step", lambda run: run.log("nan", np.nan))))
    logged = {hook: [(x["step"], x[hook]) for x in lines if hook in x] for hook in (*HOOKS, "nan")}
    assert logged["on_start"] == [(20, 0)]
    assert logged["on_step"] == logged["on_log"] == [(step, step) for step in range(20, 161, 20)]
    assert logged["on_update"][0] == (40, 40) and logged["on_evaluation"] == [(80, 80), (160, 160)]
    assert (logged["on_end"], logged["nan"]) == ([(160, 160)], [])


@pytest.mark.parametrize(("hook", "step"), list(zip(HOOKS, (0, 4, 40, 20, 80, 160), strict=True)))
def test_every_hook_can_stop_a_run_for_good(tmp_path, hook, step):
    run = run_with(tmp_path, hooked(hook, lambda run: run.stop()))
    lines = lines_of(run)
    assert (run.steps, run.stopped_early) == (step, step < 160)
    assert [line["step"] for line in lines].count(step) == 1
    assert (
        lines[-1]["eval/return/mean"]
        == json.loads((tmp_path / "result.json").read_text())["eval/return/mean"]
    )
    assert "eval/greedy/return/mean" in run.compared
    assert (resume(run, quiet=True).steps, lines_of(run)) == (step, lines)
    assert resume(run, quiet=True, steps=200, callbacks=[]).steps == 200


class Bonus(Callback):
    """It builds its state in `on_start`, draws from the global streams, and changes what is learned."""

    def __init__(self, scale=1.0):
        self.scale = scale

    def on_start(self, run):
        self.network, self.seen = torch.nn.Linear(1, 1), {"steps": 0, "pairs": set()}

    def on_step(self, run, step):
        self.seen["steps"] += 1
        self.seen["pairs"].add((run.step % 3, "a"))
        bonus = self.scale * (np.random.rand(4) + self.network.bias.item()) * self.seen["steps"]
        step.rewards["speaker_0"] += bonus
        if run.step == 44:
            run.log("bonus", bonus[0])

    def state_dict(self):
        return {"network": self.network.state_dict(), "seen": self.seen}

    def load_state_dict(self, state):
        self.network.load_state_dict(state["network"])
        self.seen = state["seen"]


def test_an_instance_is_recorded_and_resumes_exactly_without_this_process(tmp_path, monkeypatch):
    whole, plain = run_with(tmp_path / "whole", Bonus(2.0)), run_with(tmp_path / "plain")
    assert learned_by(whole)["learners"] != learned_by(plain)["learners"]
    assert lines_of(whole)[0]["return/speaker_0"] == lines_of(whole)[0]["return/listener_0"]
    with pytest.raises(Interrupted, match="step 48"):
        run_with(tmp_path / "run", Bonus(2.0), SignalAtStep(48))
    monkeypatch.setattr("marl_runtime.references.objects._unnamed", {})
    run = resume(tmp_path / "run", quiet=True)
    assert (learned_by(run), lines_of(run)) == (learned_by(whole), lines_of(whole))


@dataclass
class SignalAtStep(Callback):
    step: int

    def on_step(self, run, step):
        SignalAt(self.step).on_log(run, {"step": run.step})


def test_a_callback_that_cannot_be_imported_is_asked_for_again(tmp_path, monkeypatch):
    run = run_with(tmp_path, lambda: Bonus())
    monkeypatch.setattr("marl_runtime.references.objects._unnamed", {})
    assert evaluate_run(run).means == run.evaluation == resume(run).evaluation
    with pytest.raises(UsageError, match="Pass its callbacks again"):
        resume(run, steps=200)
    assert resume(run, steps=200, callbacks=[Bonus], quiet=True).steps == 200


def test_an_error_keeps_its_type_and_the_run_resumes_exactly(tmp_path):
    faults = [KeyError("mine")]

    def fail_once(run):
        if run.step == 100 and faults:
            raise faults.pop()

    with pytest.raises(KeyError, match=r"callback Hooked\.on_log"):
        run_with(tmp_path / "run", Bonus, hooked("on_log", fail_once))
    run, whole = resume(tmp_path / "run", quiet=True), run_with(tmp_path / "whole", Bonus)
    assert (learned_by(run), lines_of(run)) == (learned_by(whole), lines_of(whole))


NOTE = """
from marl_runtime import Callback
open("loaded", "w").close()
class Note(Callback):
    def __init__(self, source, size):
        self.size = size
    def on_log(self, run, metrics):
        run.log("size", self.size[1])
"""


@pytest.mark.usefixtures("own_imports")
def test_a_file_takes_options_and_is_covered_by_trust_and_the_code_record(tmp_path, monkeypatch, caplog):
    monkeypatch.chdir(tmp_path)
    write(tmp_path, {"note.py": NOTE})
    typed = ["callbacks=[note.py:Note]", "callback_options.Note.size=(1,2)", "callback_options.Note.source=a"]
    run = short_run("run", **SETTINGS | parse_assignments(typed))
    assert lines_of(resume(run, steps=200, quiet=True))[-1]["size"] == 2
    write(tmp_path, {"note.py": NOTE + "# edited"})
    with pytest.raises(UsageError, match=r"Code has changed.*note\.py"):
        resume(run)
    (tmp_path / "loaded").unlink()
    evaluate_run(run)
    assert "changed" not in caplog.text
    config = run.path / "config.toml"
    config.write_text(config.read_text().replace('source = "a"', 'source = "b"'))
    with pytest.raises(UsageError, match=r"(?s)callbacks = .*note\.py:Note.*--trust"):
        resume(run)
    assert not (tmp_path / "loaded").exists()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"callbacks": ["wand"]}, "Did you mean 'wandb'"),
        ({"callbacks": [lambda run: None]}, "missing a required argument: 'run'"),
        ({"callbacks": [lambda: 3]}, "subclass of marl_runtime.Callback"),
        ({"callbacks": [dict]}, "subclass of marl_runtime.Callback"),
        ({"callbacks": [{"name": "wandb"}]}, "table of their own"),
        ({"callbacks": [Bonus], "callback_options": {"Bonus": {"scal": 1}}}, "scale=1.0.*'scal'"),
        ({"callbacks": [Bonus], "callback_options": {"Bonu": {}}}, "Did you mean 'Bonus'"),
    ],
)
def test_bad_callbacks_are_refused_before_anything_is_written(tmp_path, settings, message):
    with pytest.raises(UsageError, match=message):
        short_run(tmp_path / "run", **settings)
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(("name", "value"), [("step", 1), ("return/mean", 1), ("a", "b"), ("a", np.ones(2))])
def test_only_numbers_under_free_names_are_logged(tmp_path, name, value):
    with pytest.raises(UsageError, match=r"run\.log"):
        run_with(tmp_path, hooked("on_step", lambda run: run.log(name, value)))


def test_a_resumed_run_goes_on_in_the_same_wandb_run(tmp_path, monkeypatch):
    wandb = Mock()
    unset = dict.fromkeys(("project", "run_group", "run_name"))
    wandb.setup.return_value.settings = SimpleNamespace(mode="offline", **unset)
    monkeypatch.setitem(sys.modules, "wandb", wandb)
    extra = hooked("on_log", lambda run: run.log("mine", 1))
    options = {"wandb": {"project": "lab"}}
    with pytest.raises(Interrupted):
        run_with(tmp_path / "study" / "a", "wandb", extra, SignalAtStep(48), callback_options=options)
    run = resume(tmp_path / "study" / "a", quiet=True)
    first, second = (call.kwargs for call in wandb.init.call_args_list)
    assert first["id"] == second["id"] and second["resume"] == "allow"
    assert (first["project"], first["group"], first["name"], first["config"]["steps"]) == (
        "lab",
        "study",
        "a",
        160,
    )
    sent = [call.args[0] | {"seconds": None} for call in wandb.init.return_value.log.call_args_list]
    assert sent == lines_of(run) and sent[0]["mine"] == 1
    assert [call.kwargs["exit_code"] for call in wandb.init.return_value.finish.call_args_list] == [1, 0]
