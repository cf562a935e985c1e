"""Workers that die or hang, and parents that do."""

import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import types
from pathlib import Path

import psutil
import pytest

from marl_runtime.envs.vector import shared_memory
from marl_runtime.envs.vector.placement import choose_workers
from marl_runtime.errors import EnvError, UsageError
from marl_runtime.machine import usable_cores
from tests.envs.playing import idle_steps, zeros
from tests.envs.toys import Clock, Trap, clock

SPRING_ENV_2 = {"a": [0, 0, 2, 0], "b": [0] * 4}


def is_gone(pid, patience=5):
    try:
        process = psutil.Process(pid)
        for _ in range(patience * 20):
            if process.status() == psutil.STATUS_ZOMBIE or psutil.wait_procs([process], 0.05)[0]:
                return True
    except psutil.NoSuchProcess:
        return True
    return False


@pytest.mark.parametrize(
    ("fault", "message"),
    [("die", "envs 2 to 3 .* killed by signal 9"), ("hang", r"envs 2 to 3 .* hung in step.* 1 s")],
)
def test_a_dead_or_hung_worker_is_named_and_nothing_is_left(build, fault, message):
    files = psutil.Process().num_fds()
    env = build(lambda: Trap(fault), 4, workers=2, timeout=1 if fault == "hang" else None)
    idle_steps(env, 1)
    pids = set(env.get_attr("pid"))
    with pytest.raises(EnvError, match=message):
        env.step(SPRING_ENV_2)
    assert len(pids) == 2 and not any(map(psutil.pid_exists, pids))
    # The one that may remain is the nameless mapping, which goes with the object.
    assert psutil.Process().num_fds() <= files + 1
    with pytest.raises(UsageError, match="closed"):
        env.reset()


def test_a_worker_killed_between_steps_is_named(build):
    env = build(lambda: Trap("none"), workers=2)
    idle_steps(env, 1)
    os.kill(env.get_attr("pid")[1], signal.SIGKILL)
    with pytest.raises(EnvError, match=r"worker for env 1 .* killed by signal 9"):
        env.step(zeros(env))


def test_ctrl_c_during_a_hung_step_ends_the_workers(build):
    env = build(lambda: Trap("hang"), 4, workers=2, timeout=30)
    idle_steps(env, 1)
    pids = env.get_attr("pid")
    with pytest.raises(KeyboardInterrupt):
        threading.Timer(0.2, signal.pthread_kill, (threading.get_ident(), signal.SIGINT)).start()
        env.step(SPRING_ENV_2)
    assert not any(map(psutil.pid_exists, pids))


def test_ctrl_c_is_tested_in_a_background_job_too():
    test = f"{__file__}::{test_ctrl_c_during_a_hung_step_ends_the_workers.__name__}"
    in_background = ["sh", "-c", '"$@" & wait $!', "sh"]
    subprocess.run([*in_background, sys.executable, "-m", "pytest", "-q", test], check=True)


SCRIPT_WITH_NO_MAIN_GUARD = """
import os, signal, sys
from marl_runtime import make_vec_env
from tests.envs.toys import Trap

class Stuck(Trap):
    def has_torch(self):
        return "torch" in sys.modules

    def spring(self):
        print("stuck", flush=True)
        sum(range(10**13))  # never lets another thread run

env = make_vec_env(lambda: Stuck("hang"), 2, workers=2)
env.reset(seed=0)
pids = env.get_attr("pid")
for number in (signal.SIGINT, signal.SIGTERM, signal.SIGUSR1, signal.SIGUSR2):
    signal.signal(number, lambda *_: None)
    os.killpg(0, number)
    for pid in pids:
        os.kill(pid, number)
env.step({"a": [0, 0], "b": [0, 0]})
print(*pids, any(env.call("has_torch")), flush=True)
env.step({"a": [0, 2], "b": [0, 0]})
"""


def test_workers_outlive_a_request_to_stop_but_not_their_parent(tmp_path):
    script = tmp_path / "script.py"
    script.write_text(SCRIPT_WITH_NO_MAIN_GUARD)
    environment = os.environ | {"PYTHONPATH": str(Path(__file__).parents[2])}
    with subprocess.Popen(
        [sys.executable, script], stdout=subprocess.PIPE, text=True, start_new_session=True, env=environment
    ) as parent:
        try:
            *pids, has_torch = parent.stdout.readline().split()
            assert parent.stdout.readline() == "stuck\n"
        finally:
            parent.kill()
    assert has_torch == "False"
    assert [is_gone(int(pid)) for pid in pids] == [True, True]


@pytest.mark.parametrize("number", [signal.SIGUSR2, signal.SIGTERM])
def test_a_worker_outlives_a_signal_that_comes_while_it_starts(build, monkeypatch, number):
    def start_and_signal(*arguments, start=subprocess.Popen, **options):
        process = start(*arguments, **options)
        process.send_signal(number)
        return process

    monkeypatch.setattr(subprocess, "Popen", start_and_signal)
    assert len(idle_steps(build(Clock, workers=1), 1)) == 1


def test_a_worker_that_cannot_start_is_named(build, monkeypatch):
    monkeypatch.setattr(sys, "executable", shutil.which("false"))
    with pytest.raises(EnvError, match=r"worker for envs 0 to 1 .* exited with code 1"):
        build(Clock, workers=1)


def test_a_caller_without_the_secret_is_not_taken_for_the_worker(build, monkeypatch):
    def call_first(self, *arguments, listen=socket.socket.listen):
        listen(self, *arguments)
        with socket.socket(self.family) as stranger:
            stranger.connect(self.getsockname())
            stranger.sendall(bytes(32))

    monkeypatch.setattr(socket.socket, "listen", call_first)
    assert len(idle_steps(build(Clock, workers=1), 1)) == 1


def test_shared_memory_needs_no_memfd_and_leaves_no_file(build, monkeypatch, tmp_path):
    monkeypatch.delattr(os, "memfd_create", raising=False)  # As in conda's Python.
    monkeypatch.setattr(shared_memory, "_IN_MEMORY", tmp_path / "missing")
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    env = build(Clock, workers=1)
    assert not list(tmp_path.iterdir())
    assert idle_steps(env, 2)[-1].current.obs["a"].tolist() == [[2], [2]]
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "missing"))
    with pytest.raises(UsageError, match="Set TMPDIR"):
        build(Clock, workers=1)


def test_an_env_from_a_module_that_workers_cannot_import_is_sent_whole(build, monkeypatch):
    module = types.ModuleType("only_here")
    monkeypatch.setitem(sys.modules, "only_here", module)
    exec("from tests.envs.toys import Clock\nclass Local(Clock): pass", module.__dict__)
    assert idle_steps(build(module.Local, workers=1), 2)[-1].current.obs["a"].tolist() == [[2], [2]]


def test_what_cannot_be_pickled_stays_behind(build):
    lock = threading.Lock()
    bound = clock(pay=lambda *_: lock.locked())
    with pytest.raises(UsageError, match="workers=0"):
        build(bound, workers=1)
    assert build(bound, 64, workers="auto").workers == 0
    env = build(clock(inform=lambda *_: {"lock": threading.Lock(), "score": 3}), workers=1)
    assert idle_steps(env, 1)[0].infos["a"][0]["score"] == 3


def test_auto_takes_workers_only_where_they_pay(build):
    assert choose_workers(200e-6, num_envs=32, cores=8) == 8
    assert choose_workers(200e-6, num_envs=32, cores=1) == 0
    assert choose_workers(5e-6, num_envs=8, cores=8) == 0
    assert choose_workers(1.0, num_envs=3, cores=8) == 3
    assert build(Clock, 1, workers="auto").workers == 0
    assert build(Clock, 128, workers="auto").workers <= usable_cores()
    assert build(Clock, 1, workers=4).workers == 1
