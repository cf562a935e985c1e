import errno
import os
import resource
import shutil
import signal
from functools import partial

import pytest
import torch

from marl_runtime import Callback, resume
from marl_runtime.config.layers import make_config
from marl_runtime.errors import Interrupted, RunError, UsageError
from marl_runtime.training.api import launch
from marl_runtime.training.display import Printer
from tests.tasks import Ragged
from tests.training.runs import (
    OFF_POLICY,
    ON_POLICY,
    SHORT,
    SPEAKER_LISTENER,
    learned_by,
    lines_of,
    short_run,
)

PRIORITISED = OFF_POLICY | {"prioritized": True, "sequence_length": 3, "normalize_values": True}
MIXED = {
    "agents": {
        "mortal": ON_POLICY | {"algo": "rmappo"},
        "twin_0": PRIORITISED | {"algo": "rmatd3"},
        "twin_1": {"algo": "random"},
    }
}


class SignalAt(Printer):
    """As the printer of one launch, it does not signal again on resume."""

    def __init__(self, step, number=signal.SIGTERM):
        self.step, self.number = step, number

    def show_plan(self, run):
        pass

    def on_log(self, run, record):
        if record["step"] == self.step:
            signal.raise_signal(self.number)


def stopped_run(out, scenario=SPEAKER_LISTENER, at=212, number=signal.SIGTERM, **settings):
    """Stopped in the middle of a rollout and of an episode."""
    with pytest.raises(Interrupted, match=f"saved at step {at}"):
        config = make_config(SHORT | {"scenario": scenario, "log_interval": 4} | settings)
        launch(config, out, SignalAt(at, number))
    return out


@pytest.mark.parametrize(
    ("scenario", "settings"),
    [
        (SPEAKER_LISTENER, ON_POLICY | {"algo": "rhappo"}),
        (SPEAKER_LISTENER, PRIORITISED | {"algo": "rqmix", "normalize_obs": True}),
        (Ragged, OFF_POLICY | {"algo": "rmasac"}),
        (Ragged, ON_POLICY | {"algo": "hatrpo"}),
        (Ragged, OFF_POLICY | {"algo": "hatd3"}),
        (SPEAKER_LISTENER, OFF_POLICY | {"algo": "hasac"}),
        (Ragged, ON_POLICY | {"algo": "ippo", "rnn": "lstm"}),
        (Ragged, MIXED),
    ],
)
def test_a_stopped_and_moved_run_ends_exactly_as_an_unbroken_one(tmp_path, scenario, settings):
    whole = short_run(tmp_path / "whole", scenario, log_interval=4, eval_interval=100, **settings)
    stopped = stopped_run(tmp_path / "stopped", scenario, eval_interval=100, **settings)
    resumed = resume(stopped.rename(tmp_path / "moved"), quiet=True)
    assert learned_by(resumed) == learned_by(whole)
    assert lines_of(resumed) == lines_of(whole)


@pytest.fixture
def whole(tmp_path):
    return short_run(tmp_path / "whole", log_interval=4, **ON_POLICY)


def assert_resumes_to(run, whole):
    resume(run, quiet=True)
    assert (learned_by(run), lines_of(run)) == (learned_by(whole), lines_of(whole))


def test_ctrl_c_saves_too(tmp_path, whole):
    assert_resumes_to(stopped_run(tmp_path / "run", number=signal.SIGINT, **ON_POLICY), whole)


def test_a_run_killed_before_its_first_checkpoint_resumes(tmp_path, whole):
    (tmp_path / "run").mkdir()
    shutil.copy(whole.path / "config.toml", tmp_path / "run")
    assert_resumes_to(tmp_path / "run", whole)


def test_resuming_a_finished_run_changes_nothing_unless_it_is_given_more_steps(tmp_path):
    settings = ON_POLICY | {"lr_decay": False, "entropy_decay": False, "eval_interval": 400}
    run, longer = (
        short_run(tmp_path / "run", **settings),
        short_run(tmp_path / "longer", steps=800, **settings),
    )
    assert_resumes_to(run, shutil.copytree(run, tmp_path / "copy"))
    with pytest.raises(UsageError, match="has taken 400 steps"):
        resume(run, steps=100)
    with pytest.raises(UsageError, match="'lr' cannot change"):
        resume(run, lr=1)
    resume(run, steps=800, quiet=True)
    assert (learned_by(run), lines_of(run)) == (learned_by(longer), lines_of(longer))


@pytest.mark.parametrize(
    "damage", [lambda data: data[:999], lambda data: data[:999] + bytes(999) + data[1998:], lambda _: b""]
)
def test_a_damaged_checkpoint_costs_only_the_work_since_the_one_before(tmp_path, whole, damage, caplog):
    run = stopped_run(tmp_path / "run", **ON_POLICY)
    newest = max((run / "checkpoints").iterdir())
    newest.write_bytes(damage(newest.read_bytes()))
    with (run / "metrics.jsonl").open("a") as lines:
        lines.write('{"step": 21')
    assert_resumes_to(run, whole)
    assert newest.name in caplog.text


def test_a_damaged_policy_file_is_rebuilt_from_the_checkpoint(tmp_path, whole):
    run = stopped_run(tmp_path / "run", **ON_POLICY)
    (run / "policies" / "last.pt").write_bytes(b"")
    assert_resumes_to(run, whole)


def test_a_write_that_fails_is_named_and_loses_nothing(tmp_path, whole):
    run, limits = stopped_run(tmp_path / "run", at=12, **ON_POLICY), resource.getrlimit(resource.RLIMIT_FSIZE)

    class DiskFillsUp(SignalAt):
        def on_log(self, run, record):
            resource.setrlimit(resource.RLIMIT_FSIZE, (12_000, limits[1]))
            super().on_log(run, record)

    try:
        with pytest.raises(RunError, match=f"Cannot write .*step-.*{os.strerror(errno.EFBIG)}"):
            resume(run, quiet=True, callbacks=[DiskFillsUp(20)])
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert not list(run.rglob("*.partial"))
    assert_resumes_to(run, whole)


def test_two_writers_cannot_share_a_run(tmp_path):
    class Intruder(Callback):
        def on_start(self, run):
            resume(run.folder.path)

    with pytest.raises(RunError, match="Another process"):
        short_run(tmp_path, callbacks=[Intruder()])


class Unrepeatable(Ragged):
    def reset(self, seed=None, options=None):
        return super().reset(None)


def test_an_env_that_cannot_be_replayed_goes_on_with_fresh_episodes(tmp_path, caplog):
    assert resume(stopped_run(tmp_path, Unrepeatable, **MIXED), quiet=True).steps == 400
    assert "fresh episodes" in caplog.text
    assert [line["step"] for line in lines_of(tmp_path)] == list(range(4, 401, 4))


def test_a_frozen_agent_needs_its_source_no_longer(tmp_path, whole):
    settings = {"agents": {"speaker_0": {"algo": "frozen", "source": whole}}} | ON_POLICY
    unbroken, run = (
        short_run(tmp_path / "unbroken", log_interval=4, **settings),
        stopped_run(tmp_path / "run", **settings),
    )
    shutil.rmtree(whole)
    assert_resumes_to(run, unbroken)


def test_a_scenario_that_cannot_be_imported_is_asked_for_again(tmp_path, monkeypatch):
    run = stopped_run(tmp_path, partial(Ragged), **ON_POLICY)
    monkeypatch.setattr("marl_runtime.references.objects._unnamed", {})
    with pytest.raises(UsageError, match="Pass the scenario again"):
        resume(run)
    assert resume(run, scenario=Ragged, quiet=True).steps == 400


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize("algo", ["rmappo", "rhappo", "rmaddpg", "matd3", "rmasac", "rqmix", "iql"])
def test_a_run_moves_between_the_gpu_and_the_cpu(tmp_path, algo):
    run = stopped_run(tmp_path, algo=algo, device="cuda", **ON_POLICY if "ppo" in algo else OFF_POLICY)
    assert resume(run, device="cpu", quiet=True).steps == 400
    assert resume(run, device="cuda", steps=600, quiet=True).steps == 600
