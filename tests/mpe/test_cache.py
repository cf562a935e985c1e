"""The disk cache, seen from new processes that use a copy of the package."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import marl_runtime

SCRIPT = """
import json, sys
import prices
from marl_runtime import mpe
assert "numba" not in sys.modules

def reset(world): pass
def observe(world, agent, out): mpe.put(out, world.vel[0].real)
def reward(world, rewards): rewards[0] = prices.prize()

from numba.core import event
with event.install_recorder("numba:compile") as compilations:
    env = mpe.CompiledEnv(mpe.Scenario(agents=[mpe.Agent("a")], reset=reset, observe=observe, reward=reward))
env.reset(seed=0)
step = env.step({"a": [2]})
print(json.dumps([step.current.state.item(), step.rewards["a"].item(), bool(compilations.buffer)]))
"""


def run(folder, copies=1):
    """Each process's speed after one push, its reward, and whether it had to compile."""
    environment = os.environ | {"HOME": str(folder), "XDG_CACHE_HOME": str(folder / "cache")}
    environment.pop("NUMBA_CACHE_DIR", None)
    command = [sys.executable, "-B", str(folder / "script.py")]
    processes = [subprocess.Popen(command, env=environment, stdout=subprocess.PIPE) for _ in range(copies)]
    outputs = [process.communicate()[0] for process in processes]
    assert [process.returncode for process in processes] == [0] * copies
    return [json.loads(output) for output in outputs]


def edit(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


@pytest.fixture
def install(tmp_path):
    package = tmp_path / "marl_runtime"
    shutil.copytree(Path(marl_runtime.__file__).parent, package, ignore=shutil.ignore_patterns("__pycache__"))
    # Unlike permissions, a file in the cache folder's place stops root too.
    for folder in ("mpe", "compiled"):
        (package / folder / "__pycache__").touch()
    (tmp_path / "script.py").write_text(SCRIPT)
    (tmp_path / "prices.py").write_text("PRIZE = 3.0\ndef prize(): return PRIZE\n")
    return tmp_path


@pytest.mark.thorough
def test_a_read_only_install_is_cached_by_racing_processes_and_never_stale(install):
    assert [result[:2] for result in run(install, copies=3)] == [[0.5, 3.0]] * 3
    assert run(install) == [[0.5, 3.0, False]]
    edit(install / "prices.py", "3.0", "4.0")
    edit(install / "marl_runtime/mpe/physics.py", "_TIME_STEP = 0.1", "_TIME_STEP = 0.2")
    assert run(install) == [[1.0, 4.0, True]]


def test_it_runs_with_nowhere_to_cache(install):
    (install / "cache").touch()
    assert run(install) == [[0.5, 3.0, True]]
