"""`marl export`: an ONNX file for each policy, or for each team that a team model links."""

import copy
import json
import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch

from marl_runtime.errors import RunError, UsageError
from marl_runtime.experiments.extras import require_extra
from marl_runtime.experiments.onnx_steps import PolicyStep, TeamStep
from marl_runtime.experiments.outputs import file_names, write_file
from marl_runtime.experiments.saved_runs import Folder
from marl_runtime.learners.group import Group
from marl_runtime.runs.folder import RunFolder
from marl_runtime.runs.saved_team import env_agents, load_team, masked_agents
from marl_runtime.runs.spaces_json import space_to_json

if TYPE_CHECKING:
    from onnx import ModelProto

_CHATTY_LOGGERS = ("torch.onnx", "torch.export", "onnxscript", "onnx_ir")


def export_run(
    run: Folder, out: Folder | None = None, *, which: str = "last", trust: bool = False
) -> dict[str, Path]:
    """Write the policies into `out`, by default the run's `onnx/`. Returns each agent's file."""
    require_extra("export", "onnx", "onnxscript")
    folder = RunFolder(run)
    linked = [each for each in load_team(run, which, trust=trust).linked() if each[0].has_policy]
    masked = masked_agents(folder)
    if not linked:
        raise UsageError(f"No agent of {folder.path} has a network to export.")
    home = folder.path / "onnx" if out is None else Path(out).expanduser()
    groups = [each[0] for each in linked]  # A team's file is named after its first policy.
    apart = [str(agent) for group in groups if _has_default_ids(group) for agent in group.agents]
    # An agent may have the name of a policy.
    own = {agent: agent + "_" * any(agent == x.name for x in groups) for agent in apart}
    names = file_names([*(group.name for group in groups), *own.values()])
    contents, files = dict[str, bytes](), dict[str, Path]()
    for group, each in zip(groups, linked, strict=True):
        model = (
            _team_model(each, masked, env_agents(folder))
            if group.team_model
            else _policy_model(group, masked)
        )
        contents[group.name] = model.SerializeToString()
        for agent, slot in (pair for member in each for pair in _slots(member).items()):
            if agent in own:
                contents[own[agent]] = _for_one_agent(model, agent, slot).SerializeToString()
            files[agent] = home / f"{names[own.get(agent, group.name)]}.onnx"
    for name, content in contents.items():
        write_file(home / f"{names[name]}.onnx", content)
    return files


def _has_default_ids(group: Group) -> bool:
    """Nobody asked for those, so a program that plays one agent need not know of them."""
    return not group.team_model and bool(group.policy.inputs.ids) and group.policy.settings.agent_id == "auto"


def _slots(group: Group) -> dict[str, int]:
    return dict(zip(map(str, group.agents), group.slots or range(len(group.agents)), strict=True))


def _for_one_agent(shared: "ModelProto", agent: str, slot: int) -> "ModelProto":
    """The same network, with a constant in the place of the input `agent_id`."""
    from onnx import TensorProto, helper

    model = copy.deepcopy(shared)
    graph, value = model.graph, helper.make_tensor("slot", TensorProto.INT64, [1], [slot])
    graph.input.remove(next(given for given in graph.input if given.name == "agent_id"))
    graph.node.insert(0, helper.make_node("Shape", [graph.input[0].name], ["agent_id_shape"], end=1))
    graph.node.insert(1, helper.make_node("ConstantOfShape", ["agent_id_shape"], ["agent_id"], value=value))
    next(fact for fact in model.metadata_props if fact.key == "agents").value = json.dumps({agent: slot})
    return model


def _policy_model(group: Group, masked: frozenset[str]) -> "ModelProto":
    step = PolicyStep(group.policy, bool(masked & {*group.agents}))
    return _traced(step, group.name, {"agents": _slots(group)} | _facts(group))


def _team_model(groups: list[Group], masked: frozenset[str], agents: list[str]) -> "ModelProto":
    facts = {str(agent): _facts(group) for group in groups for agent in group.agents}
    return _traced(TeamStep(groups, masked, agents), groups[0].name, {"team": facts})


def _facts(group: Group) -> dict[str, Any]:
    return {
        "greedy": group.greedy or not group.can_sample,
        "observation_space": space_to_json(group.observation_space),
        "action_space": space_to_json(group.action_space),
    }


def _traced(step: PolicyStep | TeamStep, name: str, facts: dict[str, Any]) -> "ModelProto":
    from onnx.helper import set_model_props

    step, batch = step.eval(), torch.export.Dim("batch")
    rows = {name: torch.export.Dim(f"rows_{i}") for i, name in enumerate(dict.fromkeys(step.tables.values()))}
    free_axes = [
        {0: batch} | ({x.dim() - 2: rows[step.tables[key]]} if key in step.tables else {})
        for key, x in step.examples.items()
    ]
    try:
        with _quietly():
            program = torch.onnx.export(
                step,
                (list(step.examples.values()),),
                input_names=list(step.examples),
                output_names=step.output_names,
                dynamic_shapes=(free_axes,),
                dynamo=True,
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        cause = str(error.__cause__ or error).strip().partition("\n")[0]
        raise RunError(f"Torch cannot export policy {name!r} to ONNX: {cause}") from error
    assert program is not None
    model = program.model_proto
    for node in model.graph.node:
        del node.metadata_props[:]  # Stack traces, with the paths of the machine that exported it.
    set_model_props(model, {key: json.dumps(value) for key, value in facts.items()})
    return model


@contextmanager
def _quietly() -> Iterator[None]:
    """The exporter warns of its own insides, and of torchvision's absence."""
    levels = {logger: logger.level for logger in map(logging.getLogger, _CHATTY_LOGGERS)}
    for logger in levels:
        logger.setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        for logger, level in levels.items():
            logger.setLevel(level)
