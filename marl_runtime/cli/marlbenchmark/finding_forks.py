"""Where the user's fork of marlbenchmark is."""

import re
import sys
from collections.abc import Iterator
from functools import partial
from importlib.util import find_spec
from pathlib import Path

from marl_runtime.cli.marlbenchmark.parsing import warn
from marl_runtime.envs.adapters.older_code import with_stand_ins
from marl_runtime.envs.particles.forks import Fork
from marl_runtime.envs.particles.scenario_classes import fork_of, is_scenario_class
from marl_runtime.envs.vector.probe import probing
from marl_runtime.errors import UsageError
from marl_runtime.references.loading import load_reference

NO_FORK = "none"
_PACKAGES = ("onpolicy", "offpolicy")


def find_fork(option: str | None, scenario: str, on_policy: bool) -> Fork | None:
    """`option` is the value of --fork. Of several, one that has `scenario`, and then one of this family."""
    if ":" in scenario:
        if option is not None:
            warn("--fork has no effect: %s runs on the code that it imports.", scenario)
        found = load_scenario_class(scenario)
        return fork_of(found) if found else None
    if option == NO_FORK:
        return None
    if option is None:
        by_nearness = [_forks_around(Path.cwd()), list(_importable_forks())]
    else:
        folder = Path(option).expanduser().resolve()
        by_nearness = [_forks_around(folder) if folder.is_dir() else []]
        if not by_nearness[0]:
            raise UsageError(
                f"--fork {option} is not a checkout of marlbenchmark: it has no */envs/mpe/scenarios/."
            )
    forks = [
        fork
        for group in by_nearness
        for fork in sorted(group, key=lambda fork: fork.is_off_policy == on_policy)
    ]
    return min(forks, key=lambda fork: scenario not in fork.scenarios(), default=None)


def load_scenario_class(scenario: str) -> type | None:
    """The `Scenario` class that the name stands for, if it does."""
    if ":" not in scenario or scenario.startswith("gym:"):
        return None
    with probing(scenario, "loading it"):
        found = with_stand_ins(partial(load_reference, scenario))
    return found if is_scenario_class(found) else None


def class_file(scenario_class: type) -> Path | None:
    file = getattr(sys.modules[scenario_class.__module__], "__file__", None)
    return Path(file) if file else None


def arguments_written(scenario_file: Path | None, fork: Fork | None) -> set[str]:
    """Each NAME that the env's code has as `args.NAME`."""
    files = filter(None, [scenario_file, *(fork.mpe.glob("*.py") if fork else ())])
    return {name.decode() for file in files for name in re.findall(rb"\bargs\.(\w+)", file.read_bytes())}


def _forks_around(folder: Path) -> list[Fork]:
    """The package that `folder` lies in, or the packages of the checkout that it lies in."""
    for level in (folder, *folder.parents):
        if fork := Fork.at(level):
            return [fork]
        # Only a checkout is looked into: a folder that merely lies above, such as /tmp, may be anybody's.
        if level == folder or (level / "setup.py").is_file() or (level / ".git").exists():
            packages = sorted({mpe.parents[1] for mpe in level.glob("*/envs/mpe")})
            if forks := list(filter(None, map(Fork.at, packages))):
                return forks
    return []


def _importable_forks() -> Iterator[Fork]:
    for spec in filter(None, map(find_spec, _PACKAGES)):
        yield from filter(
            None, (Fork.at(Path(folder).resolve()) for folder in spec.submodule_search_locations or ())
        )
