"""A grid of runs, on this machine's cores or on Slurm."""

from marl_runtime.experiments.sweeps.sweep import run_sweep

__all__ = ["run_sweep"]
