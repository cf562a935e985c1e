import os
import shutil
import signal
from heapq import heappop, heappush

import psutil
import pytest

from marl_runtime import train
from marl_runtime.experiments.sweeps import run_sweep
from marl_runtime.experiments.sweeps.order import Order
from tests.experiments.sweeping import SMALL, lines_logged, outcome, start_sweep, wait_until, write_sweep
from tests.experiments.toys import RELAY

GRID = {"lr": [0.01, 0.001], "seed": [0, 1, 2]}


def stamps(out):
    return {
        path: path.stat().st_mtime_ns for path in out.rglob("*") if path.is_file() and path.name != ".lock"
    }


@pytest.fixture(scope="module")
def swept(marl, tmp_path_factory):
    """A sweep in which one run fails, and the same sweep again."""
    home = tmp_path_factory.mktemp("mes données")
    file, out = write_sweep(home, GRID, steps=40), home / "out"
    (home / "raise").touch()
    first = marl("sweep", file, "--out", out, "--cores", 1)
    folders, before = [path.name for path in out.iterdir() if path.is_dir()], stamps(out)
    return home, first, folders, before, marl("sweep", file, "--out", out)


def test_a_failed_run_stops_no_other_and_is_named(swept):
    home, first, folders, before, _ = swept
    assert first.exit_code == 1
    assert sorted(folders) == [f"lr={lr},seed={seed}" for lr in (0.001, 0.01) for seed in range(3)]
    assert sum(path.name == "result.json" for path in before) == 5
    assert "1 run failed" in first.stderr
    assert "lr=0.01,seed=0: " in first.stderr
    assert "the relay broke" in first.stderr
    assert "Traceback" in (home / "out/lr=0.01,seed=0.log").read_text()


def test_a_rerun_repeats_only_the_failed_run(swept):
    home, _, _, before, second = swept
    assert second.exit_code == 0
    changed = [path for path, stamp in stamps(home / "out").items() if before.get(path) != stamp]
    assert {path.relative_to(home / "out").parts[0] for path in changed} == {
        "lr=0.01,seed=0",
        "lr=0.01,seed=0.log",
    }
    assert (home / "out/lr=0.01,seed=0/result.json").exists()


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        ({"hidden": [9]}, "hidden = 8, but the sweep now has 9"),
        ({"steps": 20}, "steps = 40, but the sweep now has 20"),
        ({"agents": {"listener": {"gamma": 0.5}}}, "listener: 0.5"),
        ({"env": {}}, "env.switches"),
    ],
)
def test_a_folder_that_no_longer_matches_is_never_reused(marl, swept, tmp_path, edit, message):
    home, before = swept[0], stamps(swept[0] / "out")
    file = write_sweep(tmp_path, GRID, **{"steps": 40, "env": {"switches": str(home)}} | edit)
    result = marl("sweep", file, "--out", home / "out")
    assert result.exit_code == 2
    assert message in result.stderr
    assert stamps(home / "out") == before


def test_more_steps_extend_a_moved_sweep_and_a_killed_run_is_reported(marl, swept, tmp_path):
    home, out = swept[0], tmp_path / "moved"
    shutil.copytree(home / "out", out)
    earlier = (out / "lr=0.001,seed=0/metrics.jsonl").read_text()
    (home / "kill").touch()
    file = write_sweep(tmp_path, GRID | {"seed": [0]}, steps=80, env={"switches": str(home)})
    result = marl("sweep", file, "--out", out, "--cores", 1)
    assert "lr=0.01,seed=0: It was killed by signal 9" in result.stderr
    assert (out / "lr=0.001,seed=0/metrics.jsonl").read_text().startswith(earlier)
    assert outcome(out / "lr=0.001,seed=0")[0][-1]["step"] == 80


def test_an_env_that_fails_in_the_check_is_left_to_its_runs(marl, tmp_path):
    file = write_sweep(
        tmp_path, {"env.prize": [0, 1]}, scenario=RELAY.replace(":Relay", ":Picky"), env={}, steps=8
    )
    result = marl("sweep", file, "--out", tmp_path / "out")
    assert "1 finished, 1 failed" in result.stdout
    assert "env.prize=0: " in result.stderr
    assert "no licence here" in result.stderr


def test_slow_settings_start_early_so_that_no_core_idles_at_the_end():
    settings, seconds = ["quick", "slow"] * 3, {"quick": 1, "slow": 3}
    order, running, now = Order(settings), [], 0
    while (index := order.next()) is not None or running:
        if index is not None and len(running) < 2:
            order.started(index)
            heappush(running, (now + seconds[settings[index]], index))
        else:
            now, index = heappop(running)
            order.ended(index, seconds[settings[index]])
    assert now == 6  # In the file's order, two cores would take 7.


def test_a_finished_sweep_touches_nothing(swept):
    home, before = swept[0], stamps(swept[0] / "out")
    assert len(run_sweep(home / "sweep.toml", home / "out", quiet=True)) == 6
    assert stamps(home / "out") == before


@pytest.mark.thorough
def test_a_stopped_sweep_leaves_no_process_and_resumes_exactly(marl, tmp_path):
    file, out = write_sweep(tmp_path, {"seed": [0, 1, 2]}, steps=1000), tmp_path / "out"
    runs = [out / f"seed={seed}" for seed in range(3)]
    (tmp_path / "slow").touch()
    # Ctrl-C reaches the whole process group.
    for send, number, code in ((os.kill, signal.SIGKILL, -9), (os.killpg, signal.SIGINT, 130)):
        logged = [lines_logged(run) for run in runs[:2]]
        with start_sweep(file, "--out", out, "--cores", 2) as sweep:
            try:
                wait_until(lambda logged=logged: all(map(int.__gt__, map(lines_logged, runs), logged)))
                family = psutil.Process(sweep.pid).children(recursive=True)
                assert "Another sweep" in marl("sweep", file, "--out", out).stderr
            finally:
                send(sweep.pid, number)
            output = sweep.communicate(timeout=60)[0]
        assert sweep.returncode == code, output
        assert len(family) == 3  # The launcher and a run for each core.
        for process in family:
            wait_until(lambda process=process: _has_ended(process))
        assert not runs[2].exists()
    assert (out / "seed=0.log").read_text().count("and saved at step") == 2
    (tmp_path / "slow").unlink()
    assert run_sweep(file, out, quiet=True) == runs
    alone = train(out=tmp_path / "alone", quiet=True, **SMALL | {"steps": 1000, "seed": 1, "workers": 0})
    assert outcome(runs[1]) == outcome(alone.path)
    assert outcome(runs[0]) != outcome(alone.path)


def _has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True
