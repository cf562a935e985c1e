#!/usr/bin/env python
"""Train with marlbenchmark's flags; see docs/marlbenchmark.md."""

from pathlib import Path

from marl_runtime.cli.marlbenchmark.train import main

if __name__ == "__main__":
    main(results=Path(__file__).resolve().parent / "results")
