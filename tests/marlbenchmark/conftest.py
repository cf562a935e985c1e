import sys

import pytest
import torch


@pytest.fixture(autouse=True)
def plain_machine(monkeypatch):
    """No GPU, and no W&B unless a test brings it."""
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setitem(sys.modules, "wandb", None)
    monkeypatch.setenv("WANDB_MODE", "offline")
    monkeypatch.setenv("WANDB_ERROR_REPORTING", "false")


@pytest.fixture
def refusal(capsys, tmp_path):
    """Runs a command that must be refused before it writes anything, and returns its one error line."""

    def run(command, line, *words):
        results = tmp_path / "refused"
        with pytest.raises(SystemExit) as stop:
            command([*line.split(), *map(str, words)], results)
        assert stop.value.code == 2
        assert not list(results.rglob("run*"))
        (error,) = [line for line in capsys.readouterr().err.splitlines() if line.startswith("Error: ")]
        return error

    return run


@pytest.fixture
def gpu(monkeypatch):
    """The trial computation on the GPU succeeds."""
    ones = torch.ones
    monkeypatch.setattr(torch, "ones", lambda *shape, device=None, **options: ones(*shape, **options))
