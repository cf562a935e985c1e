"""A command that fails changes nothing, and damage stays where it is."""

import errno
import fcntl
import json
import os
import shutil
import socket
import subprocess
import sys

import pytest

from marl_runtime import load_policy, resume, train
from marl_runtime.errors import EnvError, MarlError, RunError
from marl_runtime.experiments.reports import write_report
from marl_runtime.runs.locks import locked
from tests.training.games import QUICK, TAKEN, Game
from tests.training.runs import contents, lines_of


class Breakable(Game):
    fails_after = None

    def rewards(self, actions):
        if self.fails_after is not None and TAKEN["steps"] > self.fails_after:
            raise RuntimeError("it broke")
        return super().rewards(actions)


@pytest.fixture
def run(tmp_path):
    return train(Breakable, out=tmp_path / "run", steps=40, eval_episodes=1, **QUICK).path


def test_a_resume_that_fails_in_the_env_changes_nothing(run, monkeypatch):
    before = contents(run)
    monkeypatch.setattr(Breakable, "fails_after", TAKEN["steps"] + 500)
    with pytest.raises(EnvError, match="it broke"):
        resume(run, steps=4000, quiet=True)
    assert contents(run) == before


@pytest.mark.parametrize(
    ("file", "old", "new"), [("config.toml", "    16,", "    8,"), ("metrics.jsonl", '{"step": 8,', "{step")]
)
def test_a_resume_that_finds_an_edit_changes_nothing(run, file, old, new):
    (run / file).write_text((run / file).read_text().replace(old, new))
    before = contents(run)
    with pytest.raises(MarlError):
        resume(run, steps=80, quiet=True)
    assert contents(run) == before


def test_half_a_line_is_cut_off(run):
    (run / "metrics.jsonl").write_bytes((run / "metrics.jsonl").read_bytes()[:-40])
    resume(run, steps=48, quiet=True)
    assert [line["step"] for line in lines_of(run)] == [*range(4, 40, 4), 44, 48]


def test_a_broken_description_is_named_and_left_out_of_a_report(run, tmp_path, caplog):
    whole = json.loads((run / "run.json").read_text())
    broken = [[], 2, {}, {"format": 1, "members": 3}, {"format": 2}, whole | {"origin": 1}]
    broken.append(whole | {"env": None, "members": [{}]})
    for number, text in enumerate(["", "{", *map(json.dumps, broken)]):
        copy = shutil.copytree(run, tmp_path / f"broken{number}")
        (copy / "run.json").write_text(text)
        with pytest.raises(RunError, match=r"run\.json is damaged"):
            load_policy(copy, trust=True)
    assert "1 run in" in write_report(tmp_path).read_text()
    assert caplog.text.count("is left out") == len(broken) + 2


@pytest.fixture(params=[errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP])
def no_flock(request, monkeypatch):
    def refuse(*_):
        raise OSError(request.param, os.strerror(request.param))

    monkeypatch.setattr(fcntl, "flock", refuse)


def test_without_flock_a_folder_still_has_one_writer(tmp_path, no_flock):
    refusal = pytest.raises(RunError, match=f"Busy. It is process {os.getpid()} of this machine")
    with locked(tmp_path, "Busy."), refusal:
        locked(tmp_path, "Busy.").__enter__()
    with locked(tmp_path, "Busy."):
        assert len(list(tmp_path.glob(".lock-*"))) == 1


def test_without_flock_a_killed_run_resumes(run, monkeypatch):
    program = (
        "import os, pathlib, sys; from marl_runtime.runs.locks import locked; sys.platform = 'win32'\n"
        "with locked(pathlib.Path(sys.argv[1]), ''): os.kill(os.getpid(), 9)"
    )
    subprocess.run([sys.executable, "-c", program, run])
    assert list(run.glob(".lock-*"))
    monkeypatch.setattr("marl_runtime.runs.locks._flock", lambda *_: False)
    assert resume(run, steps=48, quiet=True).steps == 48 and not list(run.glob(".lock-*"))


def test_the_lock_of_another_machine_ends_when_it_is_not_renewed(tmp_path, no_flock):
    (lease := tmp_path / ".lock-0").write_text(json.dumps([f"not-{socket.gethostname()}", 7, 0]))
    with pytest.raises(RunError, match=r"process 7 on not-.*ends in 4\d s.*delete"):
        locked(tmp_path, "").__enter__()
    os.utime(lease, (0, 0))
    with locked(tmp_path, ""):
        assert not lease.exists()
