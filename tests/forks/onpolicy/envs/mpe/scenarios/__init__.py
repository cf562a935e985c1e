import runpy
from pathlib import Path
from types import SimpleNamespace


def load(name):
    return SimpleNamespace(**runpy.run_path(Path(__file__).with_name(name)))
