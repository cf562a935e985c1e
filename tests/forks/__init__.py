"""A small fork with marlbenchmark's layout and interfaces, and a world that is a line."""

import shutil
import sys
from pathlib import Path

import pytest


def copy_fork(checkout, package="onpolicy"):
    """Returns the package's folder in a new `checkout`."""
    folder = shutil.copytree(
        Path(__file__).with_name("onpolicy"), checkout / package, ignore=shutil.ignore_patterns("__pycache__")
    )
    for file in folder.rglob("*.py"):
        file.write_text(file.read_text().replace("onpolicy", package))
    return folder


def edit(file, old, new):
    assert old in file.read_text()
    file.write_text(file.read_text().replace(old, new))


@pytest.fixture(autouse=True)
def forks_forgotten(monkeypatch):
    """A fork that stayed importable would be found by later tests."""
    monkeypatch.setattr(sys, "path", list(sys.path))
    yield
    for name in [name for name in sys.modules if name.partition(".")[0] in ("onpolicy", "offpolicy")]:
        del sys.modules[name]
