"""Windows and macOS by imitation, and a clone that is not installed. Neither system is really run."""

import os
import subprocess
import sys
from importlib import metadata
from pathlib import Path

import psutil
import pytest

import marl_runtime
from marl_runtime import Callback
from tests.envs.test_workers import is_gone
from tests.experiments.sweeping import lines_logged, start_sweep, wait_until, write_sweep
from tests.training.runs import OFF_POLICY, ON_POLICY, short_run
from tests.training.test_resume import stopped_run

HERE = Path(__file__).parent
WORKERS = """
import subprocess
from marl_runtime import make_vec_env
from tests.envs.playing import random_steps, record
from tests.envs.toys import Trap, nested

class WithSimulator(Trap):
    def start_simulator(self):
        return self.pid, subprocess.Popen(["sleep", "60"]).pid

records = []
for workers in (0, 2):
    with make_vec_env(nested, 3, workers=workers) as env:
        env.reset(seed=0)
        records.append(record(random_steps(env, 10)))
assert records[0] == records[1]

env = make_vec_env(lambda: WithSimulator("hang"), workers=1)
env.reset(seed=0)
print(*env.call("start_simulator")[0], flush=True)
env.step({"a": [2], "b": [0]})
"""


@pytest.fixture
def imitate(monkeypatch):
    def imitate(system):
        monkeypatch.setenv("IMITATED_SYSTEM", system)
        monkeypatch.setenv("PYTHONPATH", os.pathsep.join(map(str, (HERE / "imitation", HERE.parents[1]))))

    return imitate


def test_workers_on_windows_step_alike_and_die_with_their_parent(imitate):
    imitate("win32")
    with subprocess.Popen([sys.executable, "-c", WORKERS], stdout=subprocess.PIPE, text=True) as parent:
        family = parent.stdout.readline().split()
        parent.kill()
    assert [is_gone(int(pid)) for pid in family] == [True, True]


@pytest.mark.parametrize("system", ["win32", "darwin"])
@pytest.mark.thorough(but=["win32"])
def test_a_sweep_never_forks_and_its_runs_save_when_it_is_killed(imitate, tmp_path, system):
    imitate(system)
    file, out = write_sweep(tmp_path, {"seed": [0]}), tmp_path / "out"
    (tmp_path / "slow").touch()
    with start_sweep(file, "--out", out) as sweep:
        wait_until(lambda: sweep.poll() is not None or lines_logged(out / "seed=0"))
        sweep.kill()
        output = sweep.communicate(timeout=60)[0]
    assert lines_logged(out / "seed=0"), output
    wait_until(lambda: "and saved at step" in (out / "seed=0.log").read_text(), 30)


@pytest.mark.parametrize(
    ("compiled", "settings"),
    [(False, ON_POLICY | {"algo": "rmappo"}), (True, OFF_POLICY | {"algo": "rmaddpg", "prioritized": True})],
)
def test_a_resumed_run_keeps_no_file_mapped_since_windows_could_not_delete_it(tmp_path, settings, compiled):
    mapped = []

    class Watch(Callback):
        def on_start(self, run):
            mapped.append([m.path for m in psutil.Process().memory_maps() if str(tmp_path) in m.path])

    stopped_run(tmp_path, compiled=compiled, eval_interval=200, steps=220, **settings)
    marl_runtime.resume(tmp_path, quiet=True, callbacks=[Watch()])
    assert mapped == [[]]


def test_training_needs_no_installation(tmp_path, monkeypatch):
    def from_name(name, installed=metadata.Distribution.from_name):
        return installed("not-installed" if name.startswith("marl") else name)

    monkeypatch.setattr(metadata.Distribution, "from_name", from_name)
    run = short_run(tmp_path, steps=8, **ON_POLICY)
    assert f'"marl-runtime": "{marl_runtime.__version__}"' in (run.path / "run.json").read_text()
