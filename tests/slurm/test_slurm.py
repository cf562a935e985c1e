"""Needs the cluster of `one_node.sh`, with SLURM_CONF set as it says. It never submits to any other."""

import os
import subprocess
from pathlib import Path

import pytest

from marl_runtime.errors import UsageError
from marl_runtime.experiments.sweeps import run_sweep
from tests.experiments.sweeping import lines_logged, outcome, start_sweep, wait_until, write_sweep
from tests.experiments.toys import Relay

CONF = Path(os.environ.get("SLURM_CONF", ""))
pytestmark = pytest.mark.skipif(
    not (CONF.is_file() and "ClusterName=loopback" in CONF.read_text()),
    reason="start Slurm with tests/slurm/one_node.sh",
)


def queued():
    return subprocess.check_output(["squeue", "--noheader", "--array", "--format=%i"], text=True).split()


def take_the_node():
    subprocess.run(
        ["sbatch", "--partition=urgent", "--exclusive", "--output=/dev/null", "--wrap=true"], check=True
    )


def warn_of_time_limit():
    subprocess.run(["scancel", "--signal=USR2", *queued()], check=True)


class Simulated(Relay):
    """Needs a process of its own, which any of Slurm's signals would kill."""

    def reset(self, seed=None, options=None):
        if not hasattr(self, "simulator"):
            self.simulator = subprocess.Popen(["cat"], stdin=subprocess.PIPE)
        return super().reset(seed, options)

    def step(self, actions):
        result = super().step(actions)
        if self.simulator.poll() is not None:
            raise RuntimeError("the simulator died")
        return result


@pytest.fixture
def home(tmp_path):
    (folder := tmp_path / "l'étude 1").mkdir()
    yield folder
    subprocess.run(["scancel", "--me"], check=True)
    wait_until(lambda: not queued())


def test_slurm_gives_the_results_of_a_local_sweep(home):
    grid = {"algo": ["mappo", "maddpg"], "seed": [0, 1, 2]}
    file = write_sweep(home, grid, scenario="mpe/simple_speaker_listener", env={}, steps=8000, num_envs=20)
    here, there = run_sweep(file, home / "local"), run_sweep(file, home / "cluster", slurm=True)
    assert len(there) == 6
    assert list(map(outcome, here)) == list(map(outcome, there))


@pytest.mark.parametrize(
    ("partition", "disturb"),
    [("main", take_the_node), ("gentle", take_the_node), ("main", warn_of_time_limit)],
)
@pytest.mark.parametrize("workers", [0, 2])
def test_a_disturbed_run_saves_is_queued_again_and_ends_the_same(home, partition, disturb, workers):
    file = write_sweep(home, {"seed": [0]}, workers=workers, slurm={"partition": partition})
    assert "going on from step" in disturbed(home, file, disturb, until="and saved at step")


@pytest.mark.parametrize(("workers", "sign"), [(1, "and saved at step"), (0, "the simulator died")])
def test_a_run_survives_the_warning_reaching_a_process_of_its_env(home, workers, sign):
    file = write_sweep(home, {"seed": [0]}, scenario=f"{__file__}:Simulated", workers=workers)
    disturbed(home, file, warn_of_time_limit, until=sign)


def disturbed(home, file, disturb, until):
    """The log of a run that was disturbed, and still ended as a local one does."""
    log = home / "cluster/seed=0.log"
    (home / "slow").touch()
    with start_sweep(file, "--out", home / "cluster", "--slurm") as sweep:
        try:
            wait_until(lambda: lines_logged(home / "cluster/seed=0"))
            disturb()
            wait_until(lambda: until in log.read_text())
            (home / "slow").unlink()
            output = sweep.communicate(timeout=120)[0]
        finally:
            sweep.kill()
    assert sweep.returncode == 0, output
    assert outcome(home / "cluster/seed=0") == outcome(*run_sweep(file, home / "local"))
    return log.read_text()


def test_jobs_outlive_a_killed_sweep_and_are_cancelled_by_a_stopped_one(home):
    file, out = write_sweep(home, {"seed": [0, 1]}, slurm={"array_parallelism": 1}), home / "cluster"
    (home / "slow").touch()
    with start_sweep(file, "--out", out, "--slurm") as sweep:
        wait_until(lambda: lines_logged(out / "seed=0"))
        sweep.kill()
    jobs = queued()
    with start_sweep(file, "--out", out, "--slurm") as sweep:
        assert any(line.startswith("running") for line in sweep.stdout)
        followed = queued()
        sweep.terminate()
        sweep.communicate(timeout=60)
    assert (followed, len(jobs), sweep.returncode) == (jobs, 2, 143)
    wait_until(lambda: not queued())
    assert "and saved at step" in (out / "seed=0.log").read_text()
    assert not (out / "seed=0/result.json").exists()


def test_a_failed_job_is_named(home):
    (home / "raise").touch()
    with start_sweep(
        write_sweep(home, {"seed": [0, 1]}, steps=40), "--out", home / "out", "--slurm"
    ) as sweep:
        output = sweep.communicate(timeout=120)[0]
    assert sweep.returncode == 1
    assert "1 finished, 1 failed" in output
    assert "the relay broke" in output


@pytest.mark.parametrize(
    ("options", "message"), [({"partiton": "x"}, "partiton"), ({"partition": "x"}, "partition")]
)
def test_bad_options_are_refused(home, options, message):
    with pytest.raises(UsageError, match=message):
        run_sweep(write_sweep(home, {"seed": [0, 1]}, slurm=options), home / "out", slurm=True)
    assert not queued()
