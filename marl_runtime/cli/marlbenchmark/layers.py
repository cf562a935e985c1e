"""One config from four layers: the flags' defaults, `--config`, the flags that were typed, and `--set`."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from marl_runtime import mpe
from marl_runtime.cli.marlbenchmark.folders import run_of_models
from marl_runtime.cli.marlbenchmark.parsing import Flags, warn
from marl_runtime.cli.marlbenchmark.recipe import Recipe, add_training
from marl_runtime.envs.contract import EnvSpec
from marl_runtime.errors import UsageError
from marl_runtime.training.agents import matching_agents
from marl_runtime.training.algorithms import AGENT_KEYS, ALGORITHMS, algorithm_name
from marl_runtime.training.config import Config, anchored, make_config
from marl_runtime.training.overrides import assign
from marl_runtime.training.setup import make_env

Layer = dict[str, Any]
_ORIGINAL = "mpe_original/"
# The command itself acts on these, so no setting comes from them.
_NOT_SETTINGS = (
    *("algorithm_name", "env_name", "experiment_name", "use_wandb", "user_name"),
    *("save_interval", "cuda_deterministic"),
)


def scenario_of(flags: Flags) -> str:
    """The old tools' own three names mean their rules, so that curves compare."""
    name = flags.scenario_name.strip()
    if _ORIGINAL + name in mpe.SCENARIO_NAMES:
        return _ORIGINAL + name
    return anchored({"scenario": name}, Path.cwd())["scenario"]


def env_option_flags(flags: Flags, scenario: str) -> dict[str, str]:
    """The flag that gives each of the scenario's options."""
    if scenario.startswith(_ORIGINAL):
        names = {"max_cycles": "episode_length", "num_landmarks": "num_landmarks"}
        is_sized = scenario.endswith("spread") or "num_agents" in flags.typed  # The others always have two.
        return names | ({"num_agents": "num_agents"} if is_sized else {})
    is_mpe2 = mpe.find_scenario(scenario) or mpe.find_scenario(f"mpe/{scenario}")
    return {"max_cycles": "episode_length"} if is_mpe2 and "episode_length" in flags.typed else {}


def build_config(flags: Flags, file: Layer, assignments: Layer, has_gpu: bool) -> Config:
    """Also warns, once each, of typed flags that change nothing and of those that override the file."""
    recipe = Recipe(flags)

    def layered(algorithms: Mapping[str, str]) -> Config:
        defaults, typed = _flag_layers(recipe, algorithms)
        return make_config(defaults, file, typed, assignments)

    # In stages: the scenario decides its options, and the env the units of the other flags.
    recipe.put("scenario", scenario_of(flags), "scenario_name")
    recipe.put("device", "cuda" if flags.cuda and has_gpu else "cpu", "cuda")
    recipe.copy(num_envs="n_rollout_threads")
    for option, name in env_option_flags(flags, layered({}).run.scenario).items():
        recipe.put(f"env.{option}", getattr(flags, name), name)
    run = layered({}).run
    with make_env(run, 1, workers=0) as env:
        spec = env.spec
    if run.num_envs == "auto":
        raise UsageError("num_envs cannot be 'auto' here, since the flags count in rollouts. Give a number.")
    add_training(recipe, run.num_envs, spec.max_steps)
    if flags.model_dir is not None:
        recipe.put("init_from", str(run_of_models(flags.model_dir)), "model_dir")

    file = dict(file)
    if algorithm_name(file.pop("algo", recipe.values["algo"])) != recipe.values["algo"]:
        warn("--algorithm_name wins over algo in the config file. An [agents.NAME] table can change it.")
    algorithms = {str(agent): recipe.values["algo"] for agent in spec.agents}
    for rule in layered({}).rules:
        if "algo" in rule.values:
            algorithms |= dict.fromkeys(
                map(str, matching_agents(rule.pattern, spec.agents)), rule.values["algo"]
            )
    _check_agent_count(recipe, spec)
    _warn_of_idle_flags(recipe, set(algorithms.values()))
    _warn_of_overrides(recipe, file)
    return layered(algorithms)


def _flag_layers(recipe: Recipe, algorithms: Mapping[str, str]) -> tuple[Layer, Layer]:
    """The whole recipe, and its typed part. An agent with another algorithm gets only what it can of that."""
    defaults: Layer = {"agents": {agent: {} for agent in algorithms}}
    typed: Layer = {"agents": {agent: {} for agent in algorithms}}
    for key, value in recipe.values.items():
        layer = typed if recipe.typed_sources(key) else defaults
        if key not in AGENT_KEYS:
            assign(layer, key, value)
            continue
        for agent, algorithm in algorithms.items():
            if algorithm == recipe.values["algo"] or (layer is typed and _has(algorithm, key)):
                layer["agents"][agent][key] = value
    return defaults, typed


def _has(algorithm: str, key: str) -> bool:
    return key in ALGORITHMS[algorithm].settings.model_fields


def _check_agent_count(recipe: Recipe, spec: EnvSpec) -> None:
    wanted = recipe.flags.typed.get("num_agents", len(spec.agents))
    if "env.num_agents" not in recipe.values and wanted != len(spec.agents):
        raise UsageError(
            f"--num_agents is {wanted}, but {spec.name} has {len(spec.agents)} agents. That flag sizes only "
            "the original scenarios; give this one its own option, as --set env.OPTION=VALUE."
        )


def _warn_of_idle_flags(recipe: Recipe, algorithms: set[str]) -> None:
    flags, used = recipe.flags, {*_NOT_SETTINGS, "num_agents"}
    untaken: set[str] = set()
    for key, sources in recipe.sources.items():
        is_taken = key not in AGENT_KEYS or any(_has(algorithm, key) for algorithm in algorithms)
        (used if is_taken else untaken).update(sources)
    for name in flags.typed:
        if name in used:
            continue
        if name in untaken:
            warn("--%s has no effect: no agent's algorithm has such a setting.", name)
        elif name in ("num_landmarks", "episode_length"):
            warn(
                "--%s does not change this scenario. Give it its own options, as --set env.OPTION=VALUE.",
                name,
            )
        else:
            warn(
                "--%s has no effect on this %s run, and had none in marlbenchmark.",
                name,
                flags.algorithm_name,
            )


def _warn_of_overrides(recipe: Recipe, file: Layer) -> None:
    tables = [file, *file.get("agents", {}).values(), {f"env.{k}": v for k, v in file.get("env", {}).items()}]
    for key, value in recipe.values.items():
        if (sources := recipe.typed_sources(key)) and any(table.get(key, value) != value for table in tables):
            warn("--%s wins over %s in the config file. Leave the flag out, or use --set.", sources[0], key)
