"""`marl eval`: a saved team's returns, with intervals, on the episodes that training evaluates on."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import stdtrit

from marl_runtime.envs.contract import EnvSpec, VectorEnv
from marl_runtime.envs.validation import check_whole_number
from marl_runtime.experiments.saved_runs import Folder, saved_settings
from marl_runtime.learners.settings import AgentSettings
from marl_runtime.training.agents import matching_agents
from marl_runtime.training.config import RunSettings
from marl_runtime.training.evaluation import Evaluation, evaluate, evaluation_envs
from marl_runtime.training.process import torch_threads
from marl_runtime.training.saved_team import load_team
from marl_runtime.training.setup import make_env
from marl_runtime.training.team import Member, Team

MOST_EPISODES = 1_000_000
_EPISODES_IF_UNSET = 100
_UPPER_TAIL = 0.975


@dataclass(frozen=True)
class Scores:
    """Means over episodes, under the names that `metrics.jsonl` uses, such as `eval/return/team`."""

    episodes: int
    means: dict[str, float]
    intervals: dict[str, tuple[float, float] | None]
    """Student's 95% interval of each mean. One episode gives none."""
    change: "Scores | None" = None
    """Where agents were replaced: these returns less the trained team's, paired by episode."""


def score(played: Evaluation, change: Scores | None = None) -> Scores:
    episodes, means = len(played.lengths), played.metrics()
    if episodes == 1:
        return Scores(episodes, means, dict.fromkeys(means), change)
    returns = played.returns
    samples = {
        "return/mean": returns.mean(1),
        "return/team": returns.sum(1),
        "episode_length": played.lengths,
    }
    samples |= {f"return/{agent}": column for agent, column in zip(played.agents, returns.T, strict=True)}
    errors = stdtrit(episodes - 1, _UPPER_TAIL) / np.sqrt(episodes)
    margins = {f"eval/{name}": float(errors * each.std(ddof=1)) for name, each in samples.items()}
    return Scores(episodes, means, {k: (x - margins[k], x + margins[k]) for k, x in means.items()}, change)


@contextmanager
def evaluation_env(settings: RunSettings, episodes: int | None, seed: int) -> Iterator[tuple[VectorEnv, int]]:
    """The env as the run's own evaluations had it, and the number of episodes to play."""
    episodes = (int(settings.eval_episodes) or _EPISODES_IF_UNSET) if episodes is None else episodes
    check_whole_number("episodes", episodes, 1, MOST_EPISODES)
    check_whole_number("seed", seed, 0)
    with make_env(settings, 1, workers=0) as sample:
        copies = evaluation_envs(episodes, sample.spec.compiled)
    with make_env(settings, copies) as env, torch_threads(settings.torch_threads):
        yield env, episodes


def named_agents(patterns: str | Sequence[str], spec: EnvSpec) -> list[str]:
    """The agents that any of the names or globs match, in the env's order."""
    listed = [patterns] if isinstance(patterns, str) else patterns
    matched = {agent for pattern in listed for agent in matching_agents(pattern, spec.agents)}
    return [str(agent) for agent in spec.agents if agent in matched]


def evaluate_run(
    run: Folder,
    *,
    episodes: int | None = None,
    which: str = "last",
    greedy: bool = True,
    seed: int = 0,
    env_options: Mapping[str, Any] | None = None,
    random: str | Sequence[str] = (),
) -> Scores:
    """Play a run's team. With the defaults this repeats the run's final evaluation.

    Args:
        run: The run folder.
        episodes: By default the run's `eval_episodes`, or 100 if that is 0.
        which: The "last" or the "best" policy.
        greedy: Take the best actions; otherwise sample them.
        seed: Chooses the episodes. No training seed gives the same ones.
        env_options: Laid over the options that the run was trained with.
        random: Names or globs of agents that act at random instead.
    """
    settings, saved = saved_settings(run, env_options), load_team(run, which)
    with evaluation_env(settings, episodes, seed) as (env, episodes):
        team, replaced = saved.seated_in(env.spec), named_agents(random, env.spec)
        trained = evaluate(team, env, episodes, greedy=greedy, seed=seed)
        if not replaced:
            return score(trained)
        played = evaluate(_with_random(team, replaced), env, episodes, greedy=greedy, seed=seed)
    change = Evaluation(played.agents, played.returns - trained.returns, played.lengths - trained.lengths)
    return score(played, score(change))


def _with_random(team: Team, replaced: Sequence[str]) -> Team:
    kept = team.only(agent for agent in team.agents if str(agent) not in replaced)
    stand_ins = [
        Member(old.name, old.agents, old.observation_space, old.action_space, AgentSettings(algo="random"))
        for old in team.only(agent for agent in team.agents if str(agent) in replaced).members
    ]
    return Team([*kept.members, *stand_ins])
