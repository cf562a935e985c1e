"""Plays an env at random and says what is wrong with it."""

from marl_runtime.envs.checker.findings import Finding
from marl_runtime.envs.checker.report import Report, check_env

__all__ = ["Finding", "Report", "check_env"]
