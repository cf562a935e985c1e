import pytest

from marl_runtime.compiled import comparison


@pytest.fixture(autouse=True)
def quick_comparisons(monkeypatch):
    monkeypatch.setattr(comparison, "_STARTS", 200)
    monkeypatch.setattr(comparison, "_COPIES", 32)
    monkeypatch.setattr(comparison, "_ROUNDS", 50)
