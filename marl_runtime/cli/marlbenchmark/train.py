"""`train_mpe`. Imports wait until the flags have been read, to keep `--help` and flag errors quick."""

import json
import sys
from argparse import Namespace
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from marl_runtime.cli.errors import reported_errors
from marl_runtime.cli.marlbenchmark.folders import check_labels, experiment_folder
from marl_runtime.cli.marlbenchmark.parsing import Flags, family_flags, new_options, read_options
from marl_runtime.config.overrides import parse_assignments
from marl_runtime.errors import UsageError
from marl_runtime.runs.folder import RunFolder, claim_numbered_folder


@reported_errors()
def main(argv: Sequence[str] | None = None, results: Path = Path("results")) -> None:
    """`results` is where runs go without `--results_dir`."""
    parser = new_options("Train with the flags of marlbenchmark's off-policy and on-policy train_mpe.py.")
    parser.add_argument("--config", metavar="FILE", help="a TOML file; flags that are typed win over it")
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE", help="wins over all")
    parser.add_argument("--dry_run", "--dry-run", action="store_true", help="show the team, then stop")
    parser.add_argument("--resume", metavar="RUN", help="go on with a run<k>; --set steps=N trains further")
    parser.add_argument("--fork", metavar="DIR", help="your checkout of marlbenchmark, or none to ignore it")
    parser.add_argument("--trust", action="store_true", help="run the code named by a run of someone else's")
    parser.add_argument(
        "--accept_code_changes",
        "--accept-code-changes",
        action="store_true",
        help="with --resume: although your code was edited",
    )
    options, words = read_options(parser, sys.argv[1:] if argv is None else argv)
    if options.resume is None:
        _start(words, options, options.results_dir or results)
    elif words or options.fork or options.config or options.results_dir or options.dry_run:
        raise UsageError(
            "--resume takes everything from the run, so only --set may go with it, or --trust or "
            "--accept_code_changes."
        )
    else:
        _resume(RunFolder(options.resume), options)


def _start(words: Sequence[str], options: Namespace, results: str | Path) -> None:
    from marl_runtime.cli.marlbenchmark.fork_flags import read_flags_with_fork

    flags = read_flags_with_fork(words, options.fork)
    check_labels(flags)
    assignments = parse_assignments(options.set)

    import torch

    from marl_runtime.cli.marlbenchmark.layers import build_config
    from marl_runtime.cli.marlbenchmark.reporter import Reporter
    from marl_runtime.config.files import read_config
    from marl_runtime.training.api import launch

    config = build_config(
        flags, read_config(options.config, options.trust), assignments, torch.cuda.is_available()
    )
    claim = partial(claim_numbered_folder, experiment_folder(results, flags, config.run.scenario), "run")
    torch.backends.cudnn.deterministic = flags.cuda_deterministic
    launch(config, claim, Reporter(flags), options.dry_run, options.trust)


def _resume(folder: RunFolder, options: Namespace) -> None:
    folder.require_run()

    import torch

    from marl_runtime.cli.marlbenchmark.reporter import TYPED_FLAGS, Reporter
    from marl_runtime.training.api import relaunch

    try:
        typed = json.loads((folder.path / TYPED_FLAGS).read_bytes())
        flags = Flags(family_flags(typed["algorithm_name"]), typed)
    except (OSError, ValueError, KeyError, TypeError):
        raise UsageError(f"{folder.path} has no usable {TYPED_FLAGS}. Use `marl resume`.") from None
    torch.backends.cudnn.deterministic = flags.cuda_deterministic
    changes = parse_assignments(options.set)
    relaunch(folder.path, changes, Reporter(flags), options.trust, options.accept_code_changes)
