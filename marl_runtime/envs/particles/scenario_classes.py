"""From a `Scenario` class to an env, built by the package whose `World` the class uses."""

import inspect
import sys
from collections.abc import Callable, Container, Iterator
from difflib import get_close_matches
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType, SimpleNamespace
from typing import Any, Literal

from pettingzoo.utils.conversions import aec_to_parallel

from marl_runtime.envs.adapters.lists import own_time_limit
from marl_runtime.envs.particles.arguments import USUAL_LENGTH, Arguments
from marl_runtime.envs.particles.forks import Fork
from marl_runtime.envs.validation import check_whole_number
from marl_runtime.errors import UsageError, unknown_name
from marl_runtime.references.loading import load_reference

Form = Literal["marlbenchmark", "openai", "mpe2"]
_USUAL_LOCAL_RATIO = 0.5


def is_scenario_class(source: Any) -> bool:
    return isinstance(source, type) and hasattr(source, "make_world") and not hasattr(source, "step")


def form_of(scenario: Any, options: Container[str]) -> Form:
    """mpe2 passes a generator to `reset_world`, and marlbenchmark its flags to `make_world`."""
    for name in ("reset_world", "reward", "observation"):
        if not hasattr(scenario, name):
            raise UsageError(f"{scenario.__name__} has make_world, but no {name}.")
    after_world = list(_parameters(scenario.reset_world).values())[1:]
    if any(
        parameter.default is parameter.empty or parameter.name == "np_random" for parameter in after_world
    ):
        return "mpe2"
    first = next(iter(_parameters(scenario.make_world).values()), None)
    if first is None or first.name in options:
        return "openai"
    return "marlbenchmark" if first.name.endswith("args") or first.default is first.empty else "openai"


def fork_of(scenario: Any) -> Fork | None:
    """The fork that holds the class, or else one that its file imports from."""
    files = (getattr(module, "__file__", None) for module in _modules_behind(scenario))
    return next(filter(None, (Fork.around(Path(file)) for file in files if file)), None)


def build_scenario(scenario: Any, /, **options: Any) -> Any:
    """The env that the class's author would have played."""
    form = form_of(scenario, options)
    if form == "mpe2":
        return _build_for_mpe2(scenario, options)
    if form == "marlbenchmark":
        env, args = build_with_arguments(scenario, options)
        for name in options.keys() - args.names_read:
            # It may still be read later, so only a near miss of one that fell to its default is an error.
            if get_close_matches(name, args.names_read - options.keys(), cutoff=0.85):
                raise unknown_name("env option", name, sorted(args.names_read))
        return env
    length = check_whole_number("episode_length", options.pop("episode_length", USUAL_LENGTH), 1)
    env = _list_env(scenario(), **options)
    env.max_episode_steps = length
    return env


def build_with_arguments(scenario: Any, options: dict[str, Any]) -> tuple[Any, Arguments]:
    """An env from marlbenchmark's form of the class, and the `args` that it was given."""
    fork, home = fork_of(scenario), sys.modules[scenario.__module__]
    args = Arguments({"scenario_name": Path(getattr(home, "__file__", "scenario")).stem} | options, fork)
    length = check_whole_number("episode_length", args.episode_length, 1)
    env = _build_in_fork(fork, scenario, args) if fork else _list_env(scenario(), args)
    # The on-policy loop leaves the end of an episode to the env, and the off-policy loop does not.
    if own_time_limit(env) is None or (fork and fork.is_off_policy):
        env.max_episode_steps = length
    return env, args


def _build_in_fork(fork: Fork, scenario: Any, args: Arguments) -> Any:
    """Through the fork's own MPEEnv, which is where people add a `done_callback` or continuous actions."""
    if fork.builder is None:
        return _list_env(scenario(), args)
    build, home = load_reference(f"{fork.builder}:MPEEnv"), vars(sys.modules[scenario.__module__])
    names = build.__globals__
    load = names.get("load")
    if load is None:
        is_in_fork = Path(home.get("__file__", "")).is_relative_to(fork.mpe)
        return build(args) if is_in_fork and home.get("Scenario") is scenario else _list_env(scenario(), args)
    # Its `load` would run the file again for every env, and so bring an edit into a run that has begun.
    names["load"] = lambda _: SimpleNamespace(**home | {"Scenario": scenario})
    try:
        return build(args)
    finally:
        names["load"] = load


def _list_env(scenario: Any, /, *args: Any, **options: Any) -> Any:
    world = scenario.make_world(*args, **options)
    env_class = _env_class(scenario, world, "environment", "MultiAgentEnv")
    return env_class(world, scenario.reset_world, scenario.reward, scenario.observation)


def _build_for_mpe2(scenario_class: Any, options: dict[str, Any]) -> Any:
    home = sys.modules[scenario_class.__module__]
    if getattr(home, "Scenario", None) is scenario_class and _is_defined_in(home, "raw_env"):
        return aec_to_parallel(home.raw_env(**options))
    for_class, for_world = (
        {key: options[key] for key in _parameters(function) if key in options}
        for function in (scenario_class.__init__, scenario_class.make_world)
    )
    scenario = scenario_class(**for_class)
    world = scenario.make_world(**for_world)
    env_class = _env_class(scenario, world, "simple_env", "SimpleEnv")
    for_env = [key for key in _parameters(env_class.__init__) if key not in ("scenario", "world")]
    known = [*_parameters(scenario_class.__init__), *_parameters(scenario_class.make_world), *for_env]
    if unknown := [key for key in options if key not in known]:
        raise unknown_name("env option", unknown[0], known)
    has_global_reward = any(
        "global_reward" in vars(kind) and kind.__name__ != "BaseScenario" for kind in scenario_class.__mro__
    )
    settings = {"max_cycles": USUAL_LENGTH, "local_ratio": _USUAL_LOCAL_RATIO if has_global_reward else None}
    settings |= {key: options[key] for key in for_env if key in options}
    return aec_to_parallel(env_class(scenario=scenario, world=world, **settings))


def _env_class(scenario: Any, world: Any, module_name: str, class_name: str) -> Any:
    """The class that steps `world`: one that the scenario's file has, or the one beside its `World`."""
    for kind in (type(scenario), *type(world).__mro__):
        home = sys.modules.get(kind.__module__)
        if hasattr(home, class_name):
            return getattr(home, class_name)
        neighbour = ".".join([*kind.__module__.split(".")[:-1], module_name])
        folder = Path(getattr(home, "__file__", None) or "/").parent
        if (folder / f"{module_name}.py").is_file() and find_spec(neighbour):
            return getattr(import_module(neighbour), class_name)
    raise UsageError(
        f"make_world() returned a {type(world).__module__}.{type(world).__name__}, and no {module_name}.py "
        f"with a {class_name} lies beside that class, so nothing can step it. Use the World of your "
        "marlbenchmark fork, of OpenAI's multiagent package or of mpe2, or port the scenario as "
        "docs/compiled-mpe.md shows."
    )


def _modules_behind(scenario: Any) -> Iterator[ModuleType | None]:
    home = sys.modules[scenario.__module__]
    yield home
    for value in (*scenario.__mro__, *vars(home).values()):
        if isinstance(value, type | ModuleType):
            yield inspect.getmodule(value)


def _is_defined_in(module: ModuleType, name: str) -> bool:
    return getattr(getattr(module, name, None), "__module__", None) == module.__name__


def _parameters(method: Callable[..., Any]) -> dict[str, inspect.Parameter]:
    """Those with names of their own, without `self`."""
    every = inspect.signature(method).parameters.values()
    return {p.name: p for p in every if p.name != "self" and p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)}
