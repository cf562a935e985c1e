"""A quick part of the conformance suite, on default settings. Each task is met by one algorithm."""

import pytest

from benchmarks.conformance.tasks import PASS, TASKS

CELLS = {
    "mixed units": "mappo",
    "tiny units": "vdn",
    "feature map": "ippo",
    "step cost": "qmix",
    "clock": "maddpg",
    "past the limit": "iql",
    "box": "mappo",
    "roles": "qmix",
    "late pay": "iddpg",
    "sacrifice": "mappo",
    "turns": "iql",
    "memory": "rmappo",
    "contest": "iql",
    "outsider": "maddpg",
}


@pytest.mark.parametrize(("task", "algo"), CELLS.items())
@pytest.mark.thorough(but=["units", "feature map", "step cost", "clock", "late pay", "sacrifice", "turns"])
def test_default_settings_near_the_optimum(task, algo):
    assert TASKS[task].share(algo, seed=0) >= PASS
