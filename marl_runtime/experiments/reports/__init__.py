"""From run folders to a page, figures and tables."""

from marl_runtime.experiments.reports.report import write_report

__all__ = ["write_report"]
