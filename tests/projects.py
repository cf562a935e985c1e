"""Users' projects on disk."""

import sys

import pytest

from marl_runtime.references import holding as user_code


@pytest.fixture
def own_imports(monkeypatch):
    """What a test imports of its projects is gone afterwards."""
    monkeypatch.setattr(sys, "path", list(sys.path))
    before = set(user_code._imported)
    yield
    user_code._forget([name for name in user_code._imported if name not in before])


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    return folder
