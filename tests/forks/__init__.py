"""A small fork with marlbenchmark's layout and interfaces, and a world that is a line."""

import shutil
from pathlib import Path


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
