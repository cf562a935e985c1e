#!/usr/bin/env python
"""Train with marlbenchmark's flags; see docs/marlbenchmark.md."""

import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))  # So that a clone works without being installed.

from marl_runtime.cli.marlbenchmark.train import main

if __name__ == "__main__":
    main(results=Path(__file__).resolve().parent / "results")
