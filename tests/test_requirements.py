"""The ranges that the package declares, against the versions that it pins."""

from configparser import ConfigParser
from pathlib import Path

import pytest
from packaging.requirements import Requirement

ROOT = Path(__file__).parents[1]
SETUP = ConfigParser()
SETUP.read(ROOT / "setup.cfg")


def ranges(*texts):
    lines = (line for text in texts for line in text.splitlines() if line[:1].isalnum())
    return {requirement.name: requirement.specifier for requirement in map(Requirement, lines)}


DECLARED = ranges(
    SETUP["options"]["install_requires"],
    *(text for extra, text in SETUP["options.extras_require"].items() if extra != "benchmark"),
)


def test_every_dependency_is_pinned_inside_its_declared_range():
    pinned = ranges(*((ROOT / name).read_text() for name in ("requirements.txt", "tests/requirements.txt")))
    assert not [name for name, allowed in DECLARED.items() if next(iter(pinned[name])).version not in allowed]


@pytest.mark.parametrize(
    ("name", "version"), [("gymnasium", "1.3.0"), ("torch", "2.9.1"), ("numba", "0.69.0")]
)
def test_versions_that_are_broken_unsafe_or_untried_are_left_out(name, version):
    assert version not in DECLARED[name]
