"""The kernels' disk cache."""

import os
import resource
import shutil
import subprocess
import sys
from typing import NamedTuple

import numba
import pytest

from marl_runtime.compiled import compiled
from marl_runtime.compiled.jit import linker

SCRIPT = """
from marl_runtime.compiled import compiled

@compiled
def double(x):
    return 2 * x

print(double(21), len(double.stats.cache_hits))
"""
FACTOR = 2


def scaled(x):
    return FACTOR * x


def first(pair):
    return pair.a


@pytest.fixture
def call(tmp_path, monkeypatch):
    """Gives a function's result as a kernel in a new process, and whether it came from the cache."""
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))

    def call(function, argument):
        monkeypatch.setattr(linker, "_compiled", {})
        kernel = compiled(function)
        return kernel(argument), bool(kernel.stats.cache_hits)

    return call


def test_a_changed_constant_or_argument_type_is_never_served_old_code(call, monkeypatch):
    assert [call(scaled, x) for x in (3, 0.25, 3, 0.25)] == [(6, False), (0.5, False), (6, True), (0.5, True)]
    monkeypatch.setitem(globals(), "FACTOR", 5)
    assert call(scaled, 3) == (15, False)
    for fields, expected in (("ab", 1), ("ba", 2)):
        assert call(first, NamedTuple("Pair", [(name, int) for name in fields])(1, 2)) == (expected, False)


@pytest.mark.parametrize("damage", [lambda data: b"", lambda data: data[:99] + bytes(9) + data[108:]])
def test_a_damaged_file_is_replaced(call, tmp_path, damage):
    call(scaled, 3)
    (file,) = tmp_path.rglob("*.nbc")
    file.write_bytes(damage(file.read_bytes()))
    assert [call(scaled, 3), call(scaled, 3)] == [(6, False), (6, True)]


def test_a_full_disk_stops_nothing_and_is_left_clean(call, tmp_path):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (100, limits[1]))
    try:
        result = call(scaled, 3)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert result == (6, False)
    assert not [path for path in tmp_path.rglob("*") if path.is_file()]


def test_unlike_processors_that_fill_a_cache_at_once_never_write_the_same_file(tmp_path):
    (script := tmp_path / "script.py").write_text(SCRIPT)

    def run(cache, **processor):
        environment = os.environ | processor | {"NUMBA_CACHE_DIR": str(tmp_path / cache)}
        return subprocess.check_output([sys.executable, script], env=environment, text=True).split()

    # A folder each, so that neither sees what the other has written, as in the worst race.
    assert run("new") == run("old", NUMBA_CPU_NAME="generic") == ["42", "0"]
    new, old = ({path.name for path in (tmp_path / cache).glob("*/*")} for cache in ("new", "old"))
    assert new and old and not new & old
    shutil.copytree(tmp_path / "new", tmp_path / "old", dirs_exist_ok=True)
    assert run("old", NUMBA_CPU_NAME="generic") == ["42", "1"]
