"""A team in a run folder: its description in `run.json`, and its weights in `policies/`."""

import os
from dataclasses import asdict, replace
from importlib.metadata import version
from platform import python_version
from typing import Any

import torch
from pydantic import ConfigDict

import marl_runtime
from marl_runtime.envs.contract import VectorEnv
from marl_runtime.errors import RunError, UsageError
from marl_runtime.learners.group import Group
from marl_runtime.learners.registry import find_algorithm
from marl_runtime.learners.settings import AgentSettings, LearningSettings
from marl_runtime.learners.team import Manner, Team
from marl_runtime.networks.policy import Policy
from marl_runtime.networks.registry import network_settings, with_parts
from marl_runtime.networks.team_models.base import TeamModel, make_team_model
from marl_runtime.references.loading import load_reference
from marl_runtime.runs.code_record import CodeRecord
from marl_runtime.runs.folder import RunFolder, reading
from marl_runtime.runs.migrations import FORMAT, format_1
from marl_runtime.runs.opening import opened
from marl_runtime.runs.origins import named_code
from marl_runtime.runs.spaces_json import space_from_json, space_to_json
from marl_runtime.runs.tensor_files import read_tensors, write_tensors

_LIBRARIES = ("torch", "numpy", "numba", "gymnasium", "pettingzoo", "mpe2")


class _RecordedSettings(LearningSettings):
    """Trained weights play without the classes of their learner, critic and mixer."""

    model_config = ConfigDict(extra="allow")


def library_versions() -> dict[str, str]:
    return {"python": python_version(), "marl-runtime": marl_runtime.__version__} | {
        x: version(x) for x in _LIBRARIES
    }


def describe_run(team: Team, env: VectorEnv) -> dict[str, Any]:
    spec = env.spec
    return {
        "format": FORMAT,
        "libraries": library_versions(),
        "env": {
            "name": spec.name,
            "agents": [str(agent) for agent in spec.agents],
            "masked_agents": [str(agent) for agent in spec.agents if agent in spec.masked_agents],
            "turn_based": spec.turn_based,
            "compiled": spec.compiled,
            "workers": env.workers,
        },
        "members": [_describe(group, team) for group in team.groups],
    }


def save_policies(folder: RunFolder, which: str | int, weights: dict[str, Any], manner: Manner) -> None:
    write_tensors(folder.policy(which), weights, manner=asdict(manner))


def load_team(run: str | os.PathLike[str], which: str = "last", *, trust: bool = False) -> Team:
    """The team of a run, on the CPU, with its agents named by text. `which` is "last", "best" or a step."""
    with opened(run, trust) as saved:
        team, _ = read_team(saved.folder, which)
        references = loadable_code(saved.folder)
        now = CodeRecord.of(saved.code, references)
        saved.warn_of(saved.recorded_code().limited_to(now).changes(now))
    return team


def read_team(folder: RunFolder, which: str) -> tuple[Team, Manner]:
    """The same for a run that has been `opened`. The team acts in the manner that it was evaluated in."""
    team, path = described_team(folder), folder.policy(which)
    if not path.exists() and path.stem not in ("last", "best"):
        kept = ", ".join(map(str, folder.kept_policies()))
        reason = (
            f"It has those of steps {kept}" if kept else "Train with keep_policies = true to keep past ones"
        )
        raise UsageError(f"The run in {folder.path} has no policy {path.name}. {reason}.")
    if not path.exists():
        raise RunError(f"The run in {folder.path} has not saved a {path.stem} policy yet.")
    weights, notes = read_tensors(path, format_1.policies)
    for group in team.groups:
        if group.has_policy:
            try:
                group.load_weights(weights[group.name])
            except (KeyError, TypeError, RuntimeError) as error:
                raise RunError(f"{path} does not fit policy {group.name!r} of its run: {error}") from None
    with reading(path):
        manner = Manner(**notes.get("manner", {}))
    return team.acting(manner.greedy), manner


def described_team(folder: RunFolder) -> Team:
    """The team of a run, with untrained weights."""
    # Drawing weights that are about to be replaced must disturb nobody.
    with torch.random.fork_rng([]), reading(folder.description):
        team_models: dict[int, TeamModel] = {}
        return Team([_rebuild(group, team_models) for group in folder.read_description()["members"]])


def trainable(team: Team) -> Team:
    """A saved team with the settings that its learners need. Unlike playing, that needs their classes."""
    return Team(
        [replace(x, settings=_declared_settings(x.settings.model_dump(mode="json"))) for x in team.groups]
    )


def env_agents(folder: RunFolder) -> list[str]:
    """In the env's order."""
    with reading(folder.description):
        return list(folder.read_description()["env"]["agents"])


def masked_agents(folder: RunFolder) -> frozenset[str]:
    with reading(folder.description):
        return frozenset(folder.read_description()["env"]["masked_agents"])


def loadable_code(folder: RunFolder) -> list[tuple[str, str]]:
    """The weights are of use without a notebook's learner class, or a scripted agent's lambda."""
    return [(key, text) for key, text in named_code(folder.read_description()) if _can_be_loaded(text)]


def _can_be_loaded(reference: str) -> bool:
    try:
        load_reference(reference)
    except UsageError:
        return False
    return True


def _describe(group: Group, team: Team) -> dict[str, Any]:
    policy, model = group.network, group.team_model
    return {
        "name": group.name,
        "agents": [str(agent) for agent in group.agents],
        "observation_space": space_to_json(group.observation_space),
        "action_space": space_to_json(group.action_space),
        "settings": group.settings.model_dump(mode="json"),
        "slots": group.slots,
        "policy": policy
        and {
            "head": policy.kind,
            "agents": policy.source.agents,
            "network": policy.settings.model_dump(mode="json"),
        },
        "team_model": model
        and {"number": [other.team_model for other in team.groups].index(model), "agents": model.built_for},
    }


def _rebuild(saved: dict[str, Any], team_models: dict[int, TeamModel]) -> Group:
    spaces = space_from_json(saved["observation_space"]), space_from_json(saved["action_space"])
    shape, linked, model = saved["policy"], saved.get("team_model"), None
    policy = shape and Policy(*spaces, shape["agents"], network_settings(shape["network"]), shape["head"])
    if linked:
        if linked["number"] not in team_models:
            team_models[linked["number"]] = make_team_model("model", linked["agents"], policy.settings)
        model = team_models[linked["number"]]
    settings, slots = _settings(saved["settings"], bool(policy)), saved["slots"] and tuple(saved["slots"])
    return Group(saved["name"], tuple(saved["agents"]), *spaces, settings, policy, slots, team_model=model)


def _settings(saved: dict[str, Any], has_policy: bool) -> AgentSettings:
    if has_policy and saved["algo"] != "frozen" and (recorded := _RecordedSettings(**saved)).names_code:
        return recorded
    return _declared_settings(saved)


def _declared_settings(saved: dict[str, Any]) -> AgentSettings:
    return with_parts(find_algorithm(saved["algo"]).settings, saved)(**saved)
