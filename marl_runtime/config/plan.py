"""From a config to an env and fully resolved settings. Nothing here imports torch."""

from contextlib import ExitStack
from copy import deepcopy
from dataclasses import dataclass
from functools import partial
from typing import Any

from marl_runtime.config.layers import Config, RunSettings
from marl_runtime.config.resolving import resolve_agents
from marl_runtime.envs.contract import AgentID, VectorEnv
from marl_runtime.errors import UsageError
from marl_runtime.factory import make_vec_env
from marl_runtime.learners.settings import AgentSettings, ReplaySettings
from marl_runtime.learners.sides import find_sides
from marl_runtime.references.loading import load_reference
from marl_runtime.references.objects import lives_in_this_process

_LOG_LINES, _EVALUATIONS, _LEAST_EVAL_INTERVAL = 200, 10, 25_000


@dataclass(frozen=True)
class Plan:
    run: RunSettings
    """Nothing that changes results is left "auto"."""
    agents: dict[AgentID, AgentSettings]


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
    if not run.wrapper:
        return env
    with ExitStack() as on_failure:
        on_failure.enter_context(env)
        wrapped = load_reference(run.wrapper)(env)
        if not isinstance(wrapped, VectorEnv):
            raise UsageError(f"The wrapper {run.wrapper!r} must return a vector env, but gave {wrapped!r}.")
        on_failure.pop_all()
    return wrapped


def make_plan(config: Config) -> Plan:
    run = config.run
    with make_env(run, 1, workers=0) as sample:
        spec = sample.spec
        agents = resolve_agents(config.rules, spec, partial(find_sides, sample), bool(run.wrapper))
    replays = any(isinstance(settings, ReplaySettings) for settings in agents.values())
    automatic = {
        "compiled": spec.compiled,
        "num_envs": ((50 if replays else 200) if spec.compiled else (10 if replays else 20)),
        "log_interval": max(run.steps // _LOG_LINES, 1),
        "eval_interval": max(run.steps // _EVALUATIONS, _LEAST_EVAL_INTERVAL),
        "eval_episodes": 1000 if spec.compiled else 20,
    }
    chosen = {key: value for key, value in automatic.items() if getattr(run, key) == "auto"}
    return Plan(run.model_copy(update=chosen), agents)
