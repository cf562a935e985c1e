"""The learners of a saved run, with their critics and mixers, which only its checkpoints hold."""

import os
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import torch

from marl_runtime.config.files import read_run_config
from marl_runtime.config.layers import make_config
from marl_runtime.config.plan import make_env
from marl_runtime.envs.contract import EnvSpec
from marl_runtime.errors import RunError
from marl_runtime.learners.base import Context, Learner
from marl_runtime.learners.team import Team
from marl_runtime.runs.checkpoints import load_checkpoint, restore_learners
from marl_runtime.runs.folder import reading
from marl_runtime.runs.opening import opened
from marl_runtime.runs.saved_team import env_agents, masked_agents, read_team, trainable
from marl_runtime.training.building import build_learners


class SavedLearners(NamedTuple):
    team: Team
    learners: list[Learner]
    spec: EnvSpec
    """With agents named by text, like the team's."""


def load_learners(
    run: str | os.PathLike[str], scenario: str | Callable[..., Any] | None = None, trust: bool = False
) -> SavedLearners:
    """From the newest checkpoint, on the CPU. One copy of the env is built, to learn what its state is."""
    with opened(run, trust, bool(scenario)) as saved, torch.random.fork_rng([]):
        folder, changes = saved.folder, {"train_wrapper": ""} | ({"scenario": scenario} if scenario else {})
        folder.require_whole_run()
        settings = make_config(read_run_config(folder), changes).run
        if (checkpoint := load_checkpoint(folder)) is None:
            raise RunError(f"{folder.path} has no checkpoint, and only checkpoints hold the critics.")
        team = trainable(read_team(folder, "last")[0])
        with make_env(settings, 1, workers=0) as env:
            spec = replace(
                env.spec,
                agents=tuple(env_agents(folder)),
                observation_spaces={x: team.group_of(x).observation_space for x in team.agents},
                action_spaces={x: team.group_of(x).action_space for x in team.agents},
                masked_agents=masked_agents(folder),
            )
        context = Context(spec, int(settings.num_envs), settings.steps)
        learners = [learner for learner, _ in build_learners(team, context)]
        with reading(folder.checkpoints):
            restore_learners(learners, checkpoint)
    return SavedLearners(team, learners, spec)
