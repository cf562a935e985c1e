"""From a config to an env and fully resolved settings."""

from collections.abc import Callable
from contextlib import ExitStack
from copy import deepcopy
from dataclasses import dataclass
from functools import partial
from typing import Any

from marl_runtime.buffers.columns import observed_numbers
from marl_runtime.config.layers import SELF_PLAY_KEYS, Config, RunSettings
from marl_runtime.config.resolving import SideFinder, resolve_agents
from marl_runtime.config.sides import Sides, learning_sides, required_sides
from marl_runtime.envs.contract import AgentID, EnvSpec, VectorEnv
from marl_runtime.envs.wording import name_agents
from marl_runtime.errors import UsageError
from marl_runtime.factory import make_vec_env
from marl_runtime.learners.settings import AgentSettings, ReplaySettings
from marl_runtime.learners.sides import find_sides
from marl_runtime.references.loading import load_reference
from marl_runtime.references.objects import lives_in_this_process

_LOG_LINES, _EVALUATIONS, _LEAST_EVAL_INTERVAL = 200, 10, 25_000
_SNAPSHOTS, _COMPILED_EVAL_STEPS = 50, 100_000
_MOST_NUMBERS_OF_A_BOARD_GAME = 30_000


@dataclass(frozen=True)
class Plan:
    run: RunSettings
    """Nothing that changes results is left "auto"."""
    agents: dict[AgentID, AgentSettings]
    evaluation_spec: EnvSpec
    sides: Sides
    """Only with `self_play`. Other runs find theirs as they train."""


def make_env(run: RunSettings, num_envs: int, **changes: Any) -> VectorEnv:
    """The run's env. `changes` replace arguments of `make_vec_env`."""
    scenario = load_reference(run.scenario) if lives_in_this_process(run.scenario) else run.scenario
    arguments: dict[str, Any] = {
        "workers": run.workers,
        "compiled": None if run.compiled == "auto" else run.compiled,
        "env_kwargs": deepcopy(run.env),
        "timeout": run.timeout or None,
    }
    env = make_vec_env(scenario, num_envs, **arguments | changes)
    with ExitStack() as on_failure:
        on_failure.enter_context(env)
        if run.wrapper:
            env = _wrapped(env, run.wrapper)
        if run.train_wrapper:
            spec, env = env.spec, _wrapped(env, run.train_wrapper)
            _require_same_spaces(spec, env.spec, f"The train_wrapper {run.train_wrapper!r}")
        on_failure.pop_all()
    return env


def _wrapped(env: VectorEnv, wrapper: str) -> VectorEnv:
    wrapped = load_reference(wrapper)(env)
    if not isinstance(wrapped, VectorEnv):
        raise UsageError(f"The wrapper {wrapper!r} must return a vector env, but gave {wrapped!r}.")
    return wrapped


def _require_same_spaces(before: EnvSpec, after: EnvSpec, cause: str) -> None:
    for agent in dict.fromkeys([*before.agents, *after.agents]):
        old, new = (
            f"{spec.observation_spaces[agent]} and {spec.action_spaces[agent]}"
            if agent in spec.agents
            else "none"
            for spec in (before, after)
        )
        if (before.observation_spaces.get(agent), before.action_spaces.get(agent)) != (
            after.observation_spaces.get(agent),
            after.action_spaces.get(agent),
        ):
            raise UsageError(
                f"{cause} changes the spaces of agent {agent!r} from {old} to {new}. The same policies play "
                "in training and in evaluation, so both need the same agents and spaces."
            )


def make_plan(config: Config) -> Plan:
    run = config.run
    if run.eval_episodes == 0 and (run.best_metric or run.keep_policies is True):
        key = "best_metric" if run.best_metric else "keep_policies"
        raise UsageError(f"{key} needs evaluations, but eval_episodes is 0.")
    written = run.model_fields_set  # A sweep may well try self_play = false beside its settings.
    if "self_play" not in written and (keys := written.intersection(SELF_PLAY_KEYS)):
        raise UsageError(f"{min(keys)} applies only with self_play = true.")
    with make_env(run, 1, workers=0) as sample:
        spec = evaluated = sample.spec
        resolve = partial(resolve_agents, config.rules, spec, self_play=run.self_play)
        agents = resolve(partial(find_sides, sample))
        agents, sides = _for_self_play(agents, sample, resolve) if run.self_play else (agents, {})
    if run.eval_env or run.train_wrapper:
        with make_env(run.for_evaluation(), 1, workers=0) as sample:
            evaluated = sample.spec
        _require_same_spaces(spec, evaluated, f"eval_env = {run.eval_env}")
    automatic = {
        "compiled": spec.compiled,
        "num_envs": _usual_num_envs(spec, agents),
        "log_interval": max(run.steps // _LOG_LINES, 1),
        "eval_interval": max(run.steps // _EVALUATIONS, _LEAST_EVAL_INTERVAL),
        "eval_episodes": _usual_episodes(evaluated),
        "eval_actions": "sampled" if run.self_play else "auto",
        "keep_policies": run.self_play and run.eval_episodes != 0,
        "snapshot_interval": max(run.steps // _SNAPSHOTS, 1),
    }
    chosen = {key: value for key, value in automatic.items() if getattr(run, key) == "auto"}
    return Plan(run.model_copy(update=chosen), agents, evaluated, sides)


def _usual_episodes(spec: EnvSpec) -> int:
    """Of an evaluation."""
    return min(max(_COMPILED_EVAL_STEPS // (spec.max_steps or 1), 20), 1000) if spec.compiled else 20


def _usual_num_envs(spec: EnvSpec, agents: dict[AgentID, AgentSettings]) -> int:
    """Acting costs about the same for any number, so there are more where a step is likely to be cheap."""
    if any(isinstance(settings, ReplaySettings) for settings in agents.values()):
        return 50 if spec.compiled else 10
    # Recurrent rollouts are long, so with more envs their updates would be too rare.
    is_recurrent = any(getattr(settings, "recurrent", False) for settings in agents.values())
    is_board_game = spec.turn_based and observed_numbers(spec) <= _MOST_NUMBERS_OF_A_BOARD_GAME
    return 200 if spec.compiled else 100 if is_board_game and not is_recurrent else 20


def _for_self_play(
    agents: dict[AgentID, AgentSettings],
    env: VectorEnv,
    resolve: Callable[[SideFinder], dict[AgentID, AgentSettings]],
) -> tuple[dict[AgentID, AgentSettings], Sides]:
    """The sides, and settings under which no mixer or team model serves two of them by default."""
    sides = required_sides(agents, env, "self_play")
    apart = resolve(
        lambda joint: [own for side in sides.values() if (own := [x for x in side if x in joint])]
    )
    sides = sides if apart == agents else required_sides(apart, env, "self_play")
    if len(learning_sides(sides, apart)) < 2:
        raise UsageError(
            f"self_play needs two sides that learn, but of {name_agents(list(sides))} at most one does. "
            "Against fixed opponents, leave it out."
        )
    return apart, sides
