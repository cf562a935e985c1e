"""The built-in scenarios by name, and the options that they all share."""

import re
from collections.abc import Callable, Sequence
from dataclasses import fields, replace
from functools import partial
from importlib import import_module
from inspect import signature
from typing import Any

from marl_runtime.compiled import pettingzoo_env
from marl_runtime.compiled.options import UncoveredOption, check_flag, check_render_mode, refuse_unknown
from marl_runtime.errors import UsageError, unknown_name
from marl_runtime.mpe.game import particle_game
from marl_runtime.mpe.scenario import Scenario, Sight

_MPE2_VERSIONS = {
    "collect_treasure": 1,
    "simple": 3,
    "simple_adversary": 3,
    "simple_crypto": 3,
    "simple_formation": 2,
    "simple_line": 2,
    "simple_push": 3,
    "simple_reference": 3,
    "simple_speaker_listener": 4,
    "simple_spread": 4,
    "simple_tag": 4,
    "simple_world_comm": 3,
}
_WITH_ORIGINAL_RULES = ("simple_reference", "simple_speaker_listener", "simple_spread")
_WITH_CURRICULUM = ("simple_spread", "simple_tag")
_SHARED_OPTIONS = ("max_cycles", "continuous_actions")
_SIGHT_OPTIONS = tuple(field.name for field in fields(Sight))

SCENARIO_NAMES = (
    *(f"mpe/{name}" for name in _MPE2_VERSIONS),
    *(f"mpe_original/{name}" for name in _WITH_ORIGINAL_RULES),
)


def find_scenario(name: str) -> Callable[..., Scenario] | None:
    """The function that makes the named scenario from its options, or None if it is not compiled."""
    versioned = re.fullmatch(r"(?:mpe/(\w+)[-_]|(\w+)_)v([0-9]+)", name)
    if versioned:
        stem = versioned[1] or versioned[2]
        if str(_MPE2_VERSIONS.get(stem)) != versioned[3]:
            return None
        name = f"mpe/{stem}"
    return partial(_build, name) if name in SCENARIO_NAMES else None


def parallel_env(scenario: str | Scenario, /, **options: Any) -> Any:
    """A PettingZoo `ParallelEnv` that runs a built-in scenario with these options, or your own."""
    render_mode = options.get("render_mode")
    if isinstance(scenario, Scenario):
        known = (*_SHARED_OPTIONS, "dynamic_rescaling")
        refuse_unknown(options, (*known, "render_mode"))
        game = particle_game(replace(scenario, **_given(options, known)), "scenario", stock_mpe=False)
        return pettingzoo_env(game, "scenario", render_mode)
    build = find_scenario(scenario) if isinstance(scenario, str) else None
    if build is None:
        raise unknown_name("compiled scenario", scenario, SCENARIO_NAMES)
    return pettingzoo_env(particle_game(build(**options), scenario, stock_mpe=True), scenario, render_mode)


def _build(name: str, /, **options: Any) -> Scenario:
    try:
        return _apply_options(name, options)
    except UsageError as error:
        raise type(error)(f"{name}: {error}") from None


def _apply_options(name: str, options: dict[str, Any]) -> Scenario:
    rules, stem = name.split("/")
    module = import_module(f"marl_runtime.mpe.scenarios.{stem}")
    shared = list(_SHARED_OPTIONS)
    if rules == "mpe":
        make = module.make
        shared.append("dynamic_rescaling")
        left_to_mpe2 = ["benchmark_data", *(["curriculum"] if stem in _WITH_CURRICULUM else [])]
    else:
        make, left_to_mpe2 = module.make_original, []
    own = [option for option in signature(make).parameters if option != "sight"]
    of_sight = _SIGHT_OPTIONS if "sight" in signature(make).parameters else ()
    refuse_unknown(options, [*own, *of_sight, *shared, *left_to_mpe2, "render_mode"])
    sight = {"sight": Sight(**_given(options, of_sight))} if of_sight else {}
    scenario = replace(make(**_given(options, own), **sight), **_given(options, shared))
    check_render_mode(options.get("render_mode"))
    for option, value in _given(options, left_to_mpe2).items():
        if check_flag(option, value):
            raise UncoveredOption(f"the option {option}={value!r} is not compiled.")
    if options.get("render_mode") == "human":
        refusal = UncoveredOption if rules == "mpe" else UsageError
        raise refusal("render_mode='human' is not compiled; 'rgb_array' is.")
    return scenario


def _given(options: dict[str, Any], names: Sequence[str]) -> dict[str, Any]:
    return {name: options[name] for name in names if name in options}
