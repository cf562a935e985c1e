"""One config from four layers: the flags' defaults, `--config`, the flags that were typed, and `--set`."""

from collections.abc import Mapping
from typing import Any

from marl_runtime.cli.marlbenchmark.device import choose_device
from marl_runtime.cli.marlbenchmark.folders import run_of_models
from marl_runtime.cli.marlbenchmark.parsing import Flags, warn
from marl_runtime.cli.marlbenchmark.recipe import Recipe, add_training
from marl_runtime.cli.marlbenchmark.task import choose_scenario, env_options
from marl_runtime.config.layers import Config, make_config
from marl_runtime.config.overrides import assign
from marl_runtime.config.plan import make_env, make_plan
from marl_runtime.config.resolving import matching_agents
from marl_runtime.envs.contract import EnvSpec
from marl_runtime.errors import UsageError
from marl_runtime.learners.registry import algorithm_name, built_in_settings, find_algorithm
from marl_runtime.networks.registry import with_parts

Layer = dict[str, Any]
# The command itself acts on these, so no setting comes from them.
_NOT_SETTINGS = (
    *("algorithm_name", "env_name", "experiment_name", "use_wandb", "user_name"),
    *("save_interval", "cuda_deterministic"),
)


def build_config(flags: Flags, file: Layer, assignments: Layer, has_gpu: bool) -> Config:
    """Also says which scenario and device it chose, and warns of flags that are idle or override the file."""
    recipe = Recipe(flags)

    def layered(algorithms: Mapping[str, str]) -> Config:
        defaults, typed = _flag_layers(recipe, algorithms)
        return make_config(defaults, file, typed, assignments)

    # In stages: the scenario decides its options, and the env the units of the other flags.
    scenario, reason = choose_scenario(flags)
    recipe.put("scenario", scenario, "scenario_name")
    recipe.put("device", "cpu", "cuda")
    recipe.copy(num_envs="n_rollout_threads")
    run = layered({}).run
    reason = reason if run.scenario == scenario else "as named in the settings"
    print(f"{run.scenario} is the scenario: {reason}")
    for option, (value, name) in env_options(flags, run.scenario, run.env).items():
        recipe.put(f"env.{option}", value, name)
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
    _warn_of_own_clock(recipe, run.env, spec)
    _warn_of_overrides(recipe, file)

    if "device" in assignments or (flags.cuda and "device" in file):
        reason = "the settings say so"
    elif not flags.cuda or not has_gpu:
        reason = "no GPU is visible" if flags.cuda else "--cuda turns the GPU off"
    else:
        device, reason = choose_device(make_plan(layered(algorithms)), spec)
        recipe.put("device", device, "cuda")
    config = layered(algorithms)
    print(f"Device: {config.run.device}, since {reason}")
    return config


def _flag_layers(recipe: Recipe, algorithms: Mapping[str, str]) -> tuple[Layer, Layer]:
    """The whole recipe, and its typed part. An agent with another algorithm gets only what it can of that."""
    defaults: Layer = {"agents": {agent: {} for agent in algorithms}}
    typed: Layer = {"agents": {agent: {} for agent in algorithms}}
    for key, value in recipe.values.items():
        layer = typed if recipe.typed_sources(key) else defaults
        if key not in built_in_settings():
            assign(layer, key, value)
            continue
        for agent, algorithm in algorithms.items():
            if algorithm == recipe.values["algo"] or (layer is typed and _has(algorithm, key)):
                layer["agents"][agent][key] = value
    return defaults, typed


def _has(algorithm: str, key: str) -> bool:
    found = find_algorithm(algorithm)
    return key in with_parts(found.settings, found.defaults).model_fields


def _check_agent_count(recipe: Recipe, spec: EnvSpec) -> None:
    wanted = recipe.flags.typed.get("num_agents", len(spec.agents))
    if "env.num_agents" in recipe.values or wanted == len(spec.agents):
        return
    if recipe.flags.fork and recipe.flags.fork_arguments:
        warn("--num_agents is %d, but the scenario does not read it, and has %d.", wanted, len(spec.agents))
    else:
        raise UsageError(
            f"--num_agents is {wanted}, but {spec.name} has {len(spec.agents)} agents. That flag sizes only "
            "the original scenarios; give this one its own option, as --set env.OPTION=VALUE."
        )


def _warn_of_own_clock(recipe: Recipe, options: Mapping[str, Any], spec: EnvSpec) -> None:
    if "env.episode_length" in recipe.values and spec.max_steps not in (None, options["episode_length"]):
        warn(
            "Episodes last %d steps, as in the fork, since that is the scenario's world.world_length. "
            "To follow --episode_length, add to make_world: world.world_length = args.episode_length",
            spec.max_steps,
        )


def _warn_of_idle_flags(recipe: Recipe, algorithms: set[str]) -> None:
    flags, used = recipe.flags, {*_NOT_SETTINGS, "num_agents"}
    untaken: set[str] = set()
    for key, sources in recipe.sources.items():
        is_taken = key not in built_in_settings() or any(_has(algorithm, key) for algorithm in algorithms)
        (used if is_taken else untaken).update(sources)
    for name in flags.typed:
        if name in used:
            continue
        if name not in flags.table:
            warn("--%s has no effect: the env does not read it, and the fork's trainer is not run.", name)
        elif name in untaken:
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
