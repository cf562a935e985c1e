import pytest
from typer.testing import CliRunner

from marl_runtime import train
from marl_runtime.cli.main import app
from tests.experiments.toys import RELAY, flipped, same


@pytest.fixture(scope="session")
def marl():
    """The command line, in this process."""
    return lambda *arguments: CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)


@pytest.fixture(scope="session")
def relay_runs(tmp_path_factory):
    """Two teams that always win, by opposite conventions."""
    home = tmp_path_factory.mktemp("relay")
    for function in (same, flipped):
        settings = {"algo": "scripted", "function": function, "steps": 4, "num_envs": 2, "workers": 0}
        train(RELAY, out=home / function.__name__, quiet=True, **settings)
    return home


@pytest.fixture(scope="session")
def particle_run(tmp_path_factory):
    out = tmp_path_factory.mktemp("particles") / "run"
    settings = {"algo": "rmappo", "steps": 1000, "num_envs": 10, "eval_episodes": 30, "threads": 1}
    return train("mpe/simple_speaker_listener", out=out, quiet=True, **settings)
