"""Which scenario the flags mean, and the options that they give it."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from marl_runtime import mpe
from marl_runtime.cli.marlbenchmark.finding_forks import (
    NO_FORK,
    arguments_written,
    class_file,
    load_scenario_class,
)
from marl_runtime.cli.marlbenchmark.parsing import Flags
from marl_runtime.cli.marlbenchmark.stock_files import edited_files
from marl_runtime.config.layers import anchored
from marl_runtime.envs.adapters.older_code import with_stand_ins
from marl_runtime.envs.lookup import find_source, is_claimed
from marl_runtime.envs.particles.forks import Fork
from marl_runtime.envs.particles.scenario_classes import build_with_arguments, form_of
from marl_runtime.envs.vector.probe import discard, probe, probing
from marl_runtime.errors import UsageError
from marl_runtime.references.holding import holding_code

_ORIGINAL = "mpe_original/"
_LITERALS = (bool, int, float, str, list, tuple, dict, type(None))


def choose_scenario(flags: Flags) -> tuple[str, str]:
    """The scenario's name, and why it is that one. The three old names mean the old rules."""
    name, fork = flags.scenario_name.strip(), flags.fork
    is_original = _ORIGINAL + name in mpe.SCENARIO_NAMES
    if fork and name in fork.scenarios():
        obstacle = _obstacle_to_compiled(flags, fork, name) if is_original else "it has no compiled form"
        if obstacle is None:
            return _ORIGINAL + name, f"compiled, since that of the fork {fork.package} is as it was published"
        return f"{fork.scenarios()[name]}:Scenario", f"the fork's own env, since {obstacle}"
    if is_original and not is_claimed(name):
        absent = f"the fork {fork.package} has no {name}.py" if fork else "no fork is in use (see --fork)"
        return _ORIGINAL + name, f"compiled, under marlbenchmark's published rules, since {absent}"
    if name.isidentifier() and not mpe.find_scenario(f"mpe/{name}"):
        try:
            find_source(name, tuple(fork.scenarios()) if fork else ())
        except UsageError as error:
            place = f"The fork {fork.package} has no such file." if fork else "No fork is in use."
            raise UsageError(f"{error} {place} Name the checkout that has it with --fork DIR.") from None
    return anchored({"scenario": name}, Path.cwd())["scenario"], "as named by --scenario_name"


def _obstacle_to_compiled(flags: Flags, fork: Fork, name: str) -> str | None:
    if edited := edited_files(fork, name):
        return f"it has edits in {', '.join(edited)} (--fork {NO_FORK} runs the published one, compiled)"
    names = env_option_flags(flags, _ORIGINAL + name)
    for flag in names.values():
        if flags.fork_arguments.get(flag, getattr(flags, flag)) != getattr(flags, flag):
            return f"its script changes --{flag}"
    try:
        mpe.find_scenario(_ORIGINAL + name)(
            **{option: getattr(flags, flag) for option, flag in names.items()}
        )  # type: ignore[misc]
    except UsageError as error:
        return f"the compiled one does not cover these flags ({error})"
    return None


def env_option_flags(flags: Flags, scenario: str) -> dict[str, str]:
    """The flag that gives each option of a built-in scenario."""
    if scenario.startswith(_ORIGINAL):
        names = {"max_cycles": "episode_length", "num_landmarks": "num_landmarks"}
        is_sized = scenario.endswith("spread") or "num_agents" in flags.typed  # The others always have two.
        return names | ({"num_agents": "num_agents"} if is_sized else {})
    is_mpe2 = (mpe.find_scenario(scenario) or mpe.find_scenario(f"mpe/{scenario}")) and not is_claimed(
        scenario
    )
    return {"max_cycles": "episode_length"} if is_mpe2 and "episode_length" in flags.typed else {}


@holding_code(separately=False)
def env_options(flags: Flags, scenario: str, given: Mapping[str, Any]) -> dict[str, tuple[Any, str]]:
    """Each option's value, and the flag that it comes from. `given` are the options from other layers."""
    scenario_class = load_scenario_class(scenario)
    if scenario_class is None:
        names = env_option_flags(flags, scenario)
    elif (form := form_of(scenario_class, given)) == "marlbenchmark":
        read = _arguments_read(flags, scenario, scenario_class, given)
        return {name: (value, name) for name, value in read.items()}
    else:
        option = "max_cycles" if form == "mpe2" else "episode_length"
        names = {option: "episode_length"} if "episode_length" in flags.typed else {}
    return {option: (getattr(flags, name), name) for option, name in names.items()}


def _arguments_read(flags: Flags, name: str, scenario: type, given: Mapping[str, Any]) -> dict[str, Any]:
    """The flags that the env reads. The others stay out of the run's options, so that seeds form a group."""
    arguments = flags.as_dict() | flags.fork_arguments
    del arguments["scenario_name"]
    with probing(name, "building it"):
        env, args = with_stand_ins(lambda: build_with_arguments(scenario, arguments | dict(given)))
    try:
        probe(env, name)
    finally:
        discard(env)
    # Some are read only late in an episode.
    written = arguments_written(class_file(scenario), flags.fork)
    return {
        name: value
        for name, value in arguments.items()
        if name in args.names_read | written | {"episode_length"}
        and (isinstance(value, _LITERALS) or name in flags.typed)
    }
