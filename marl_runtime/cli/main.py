"""The `marl` command."""

import sys

import typer

from marl_runtime.cli.check import check
from marl_runtime.cli.errors import clean_arguments, reported_errors
from marl_runtime.cli.evaluation import crossplay, evaluate, exploit
from marl_runtime.cli.publishing import export, render, report
from marl_runtime.cli.sweep import sweep
from marl_runtime.cli.training import resume, train

app = typer.Typer(
    help="Multi-agent reinforcement learning for agents that are not alike.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for command in (train, resume, check, sweep, evaluate, crossplay, exploit, report, render, export):
    # Inside the command, because Typer would take a saved interruption for a plain Ctrl-C.
    app.command("eval" if command is evaluate else None)(reported_errors()(command))


def main() -> None:
    app(clean_arguments(sys.argv[1:]), prog_name="marl")
