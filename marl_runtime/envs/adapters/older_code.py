"""Envs written for older releases of gym, PettingZoo and Python: what makes them run, or else the fix."""

import inspect
import os
import re
import sys
import traceback
from collections.abc import Callable
from contextlib import suppress
from importlib.machinery import ModuleSpec, SourceFileLoader
from importlib.util import module_from_spec, spec_from_loader
from types import ModuleType
from typing import Any, TypeVar

import gymnasium
import numpy as np
from gymnasium import spaces
from pettingzoo.utils import AgentSelector

from marl_runtime.envs.entities import EntityTable
from marl_runtime.envs.values import LEAF_SPACES
from marl_runtime.errors import UsageError

T = TypeVar("T")

_FIXES = {
    r"no attribute '_was_done_step'": "_was_done_step is now called _was_dead_step.",
    r"no attribute '_dones_step_first'": "_dones_step_first is now called _deads_step_first.",
    r"no attribute '(terminations|truncations)'": (
        "PettingZoo has split `dones` in two. Rename it to `terminations`, and add to reset(): "
        "self.truncations = dict.fromkeys(self.agents, False)"
    ),
    r"reset\(\) got an unexpected keyword argument '(seed|options)'": (
        "PettingZoo's wrappers need: def reset(self, seed=None, options=None)"
    ),
    r"pettingzoo\.mpe\b.*(Import|ModuleNotFound)Error": (
        "The MPE has moved. Write mpe2 in place of pettingzoo.mpe."
    ),
    r"Generator' object has no attribute 'randint'": "np_random.randint is now np_random.integers.",
    r"import name 'prng' from 'gym.spaces'": "gym no longer has prng. Delete that import, and use np.random.",
    r"No module named 'gym[.']|module 'gym[.\w]*' has no attribute|import name '\w+' from 'gym[.']": (
        "This needs gym itself: pip install gym, or the release that the env was written for."
    ),
}


def fix_for(error: BaseException) -> str | None:
    """The change that ends `error`, where that comes from an older API."""
    cause = error.__cause__ or error
    lines = " ".join(frame.line or "" for frame in traceback.extract_tb(cause.__traceback__))
    text = f"{lines} {type(cause).__name__}: {cause}"
    return next((fix for pattern, fix in _FIXES.items() if re.search(pattern, text)), None)


def current_space(space: Any) -> Any:
    """The Gymnasium space that one of old gym's stands for. Anything else comes back as it is."""
    if type(space) in LEAF_SPACES or isinstance(space, EntityTable):
        return space
    kinds = {kind.__name__ for kind in type(space).__mro__}
    if "Dict" in kinds and hasattr(space, "spaces"):
        inner = {key: current_space(value) for key, value in space.spaces.items()}
        is_current = isinstance(space, spaces.Dict) and all(inner[key] is space[key] for key in inner)
        return space if is_current else spaces.Dict(list(inner.items()))
    if "Tuple" in kinds and hasattr(space, "spaces"):
        return spaces.Tuple(map(current_space, space.spaces))
    if "Box" in kinds:
        dtype = getattr(space, "dtype", None) or np.float32
        return spaces.Box(np.asarray(space.low, dtype), np.asarray(space.high, dtype), dtype=dtype)
    if "Discrete" in kinds:
        return spaces.Discrete(int(space.n), start=int(getattr(space, "start", 0)))
    if "MultiBinary" in kinds:
        return spaces.MultiBinary(space.n)
    if "MultiDiscrete" in kinds and hasattr(space, "nvec"):
        return spaces.MultiDiscrete(space.nvec)
    if "MultiDiscrete" in kinds:
        # The earliest form, which the particle envs keep a copy of: each part's least and greatest value.
        return spaces.MultiDiscrete(np.subtract(space.high, space.low) + 1, start=space.low)
    return space


def resetter(env: Any) -> Callable[[int, dict[str, Any] | None], Any]:
    """`env.reset` as a function of the seed and the options, whichever of them it takes."""
    taken = _keywords(env.reset)
    if taken is None:
        taken = _keywords(getattr(env, "unwrapped", env).reset)
    if taken is None:
        taken = {"seed", "options"}
    has_seed_method = callable(getattr(env, "seed", None)) and _keywords(env.seed) != set()

    def reset(seed: int, options: dict[str, Any] | None) -> Any:
        if options is not None and "options" not in taken:
            raise UsageError("reset() was given options, but the env's own reset() takes none.")
        if "seed" not in taken and has_seed_method:
            with suppress(NotImplementedError):  # As PyMARL's base class leaves it.
                env.seed(seed)
        return env.reset(**{k: v for k, v in (("seed", seed), ("options", options)) if k in taken})

    return reset


def _keywords(function: Callable[..., Any]) -> set[str] | None:
    """The names of its parameters, or None if it takes any."""
    parameters = inspect.signature(function).parameters
    return None if any(p.kind == p.VAR_KEYWORD for p in parameters.values()) else set(parameters)


def with_stand_ins(load: Callable[[], T]) -> T:
    """Call `load`. If it fails for want of a module that has a stand-in, put that in place and try again."""
    # OpenAI's particle envs otherwise wait for a key press when they are imported.
    os.environ.setdefault("SUPPRESS_MA_PROMPT", "1")
    sys.modules[AgentSelector.__module__].__class__ = _SelectorModule
    while True:
        try:
            return load()
        except (ModuleNotFoundError, UsageError) as error:
            cause = error.__cause__ or error
            missing = cause.name if isinstance(cause, ModuleNotFoundError) else None
            if missing not in _STAND_INS or missing in sys.modules:
                raise
            _STAND_INS[missing]()


class _SelectorModule(ModuleType):
    """`pettingzoo.utils.agent_selector` was the class, and is now its module. Most AEC envs still call it."""

    def __call__(self, agents: list[Any]) -> AgentSelector:
        return AgentSelector(agents)


class Discrete(spaces.Discrete):
    """Old gym's could be empty, and the particle envs make an empty one for an agent that has no words."""

    def __init__(self, n: int, *args: Any, **kwargs: Any) -> None:
        super().__init__(n or 1, *args, **kwargs)
        self.n = np.int64(n)


def _add_module(name: str, **contents: Any) -> ModuleType:
    module = sys.modules[name] = module_from_spec(ModuleSpec(name, None, is_package=True))
    vars(module).update(contents)
    return module


def _stand_in_for_gym() -> None:
    """The parts that Gymnasium has kept as they were. Not `make` and the wrappers, whose steps differ."""
    kept = {name: getattr(spaces, name) for name in spaces.__all__} | {"Discrete": Discrete}
    for name in ("box", "discrete", "multi_discrete", "multi_binary", "dict", "tuple", "space", "utils"):
        kept[name] = _add_module(f"gym.spaces.{name}", **kept)
    kept["prng"] = _add_module("gym.spaces.prng", np_random=np.random)  # OpenAI's particle envs import it.
    for name in ("error", "logger", "utils", "utils.seeding"):
        sys.modules[f"gym.{name}"] = sys.modules[f"gymnasium.{name}"]
    # Its ids are for `gym.make`, so there is nothing to keep them for.
    registration = _add_module(
        "gym.envs.registration", register=lambda *_, **__: None, EnvSpec=gymnasium.envs.registration.EnvSpec
    )
    _add_module(
        "gym",
        **{name: getattr(gymnasium, name) for name in ("Env", "Space", "error", "logger", "utils")},
        core=_add_module("gym.core", Env=gymnasium.Env),
        spaces=_add_module("gym.spaces", **kept),
        envs=_add_module("gym.envs", registration=registration, register=registration.register),
        register=registration.register,
    )


def _load_source(name: str, path: str) -> ModuleType:
    loader = SourceFileLoader(name, path)
    module = module_from_spec(spec_from_loader(name, loader))  # type: ignore[arg-type]
    loader.exec_module(module)
    return module


def _ask_for_seaborn(name: str) -> Any:
    raise AttributeError(f"seaborn.{name} is used, so install it: pip install seaborn")


_STAND_INS: dict[str | None, Callable[[], object]] = {
    "gym": _stand_in_for_gym,
    # Gone from Python 3.12. The particle envs load their scenarios with it.
    "imp": lambda: _add_module("imp", load_source=_load_source),
    # marlbenchmark's core.py imports it, and never uses it.
    "seaborn": lambda: _add_module("seaborn", __getattr__=_ask_for_seaborn),
}
