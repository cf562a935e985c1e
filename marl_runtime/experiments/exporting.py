"""`marl export`: one ONNX file for each policy, which takes one step for a batch of agents."""

import copy
import json
import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from gymnasium import Space, spaces
from torch import Tensor, nn

from marl_runtime.envs.masks import mask_parts
from marl_runtime.envs.trees import leaf_spaces
from marl_runtime.errors import RunError, UsageError
from marl_runtime.experiments.extras import require_extra
from marl_runtime.experiments.outputs import file_names, write_file
from marl_runtime.experiments.saved_runs import Folder
from marl_runtime.learners.group import Group
from marl_runtime.networks.encoders import exact_dtype, shape_of
from marl_runtime.networks.policy import Policy
from marl_runtime.networks.recurrent import History
from marl_runtime.runs.folder import RunFolder
from marl_runtime.runs.saved_team import load_team, masked_agents
from marl_runtime.runs.spaces_json import space_to_json

if TYPE_CHECKING:
    from onnx import ModelProto

_TRACED_BATCH = 3  # Tracing takes a size of 1 for a constant.
_CHATTY_LOGGERS = ("torch.onnx", "torch.export", "onnxscript", "onnx_ir")


class _Step(nn.Module):
    """From `examples`-like tensors, each (B, ...), to the action, the next memory and the distribution."""

    def __init__(self, policy: Policy, masked: bool) -> None:
        super().__init__()
        self.policy = policy
        observed = _named_leaves("obs", policy.observation_space)
        self.examples = {name: _zeros(shape_of(leaf), leaf.dtype) for name, leaf in observed.items()}
        self._read_as = {
            name: torch.int64
            if isinstance(leaf, spaces.Discrete | spaces.MultiDiscrete)
            else exact_dtype(leaf)
            for name, leaf in observed.items()
        }
        self._given_as = [_zeros((), leaf.dtype).dtype for leaf in leaf_spaces(policy.action_space)]
        self.output_names = list(_named_leaves("action", policy.action_space))
        if masked:
            self.examples["action_mask"] = _zeros((sum(mask_parts(policy.action_space)),), bool)
        if policy.inputs.ids:
            self.examples["agent_id"] = _zeros((), np.int64)
        if policy.core.hidden_state_width:
            self.examples["memory"] = _zeros((policy.core.hidden_state_width,), np.float32)
            self.output_names.append("next_memory")
        for path, leaf in _named_leaves("", policy.action_space).items():
            kinds = ("mean", "std") if isinstance(leaf, spaces.Box) else ("probabilities",)
            self.output_names += [kind + path for kind in kinds]

    def forward(self, tensors: list[Tensor]) -> list[Tensor]:
        # The policy reads (T, B, A, ...). Here T and A are 1.
        given = {name: x.unsqueeze(1) for name, x in zip(self.examples, tensors, strict=True)}
        obs = [given[name].to(dtype).unsqueeze(0) for name, dtype in self._read_as.items()]
        history, head = History(given.get("memory")), self.policy.head
        outputs, hidden_states = self.policy(obs, given.get("action_mask"), history, given.get("agent_id"))
        leaves = head.for_env(head.greedy(outputs[0, :, 0]))
        action = [leaf.to(dtype) for leaf, dtype in zip(leaves, self._given_as, strict=True)]
        distribution = [x for leaf in head.distribution(outputs[0, :, 0]) for x in leaf.values()]
        return [*action, *([hidden_states[0, :, 0]] if "memory" in given else []), *distribution]


def export_run(
    run: Folder, out: Folder | None = None, *, which: str = "last", trust: bool = False
) -> dict[str, Path]:
    """Write the policies into `out`, by default the run's `onnx/`. Returns each agent's file."""
    require_extra("export", "onnx", "onnxscript")
    folder = RunFolder(run)
    groups = [group for group in load_team(run, which, trust=trust).groups if group.has_policy]
    masked = masked_agents(folder)
    if not groups:
        raise UsageError(f"No agent of {folder.path} has a network to export.")
    home = folder.path / "onnx" if out is None else Path(out).expanduser()
    apart = [str(agent) for group in groups if _has_default_ids(group) for agent in group.agents]
    # An agent may have the name of a policy.
    own = {agent: agent + "_" * any(agent == x.name for x in groups) for agent in apart}
    names = file_names([*(group.name for group in groups), *own.values()])
    contents, files = dict[str, bytes](), dict[str, Path]()
    for group in groups:
        model = _model(group, bool(masked & {*group.agents}))
        contents[group.name] = model.SerializeToString()
        for agent, slot in _slots(group).items():
            if agent in own:
                contents[own[agent]] = _for_one_agent(model, agent, slot).SerializeToString()
            files[agent] = home / f"{names[own.get(agent, group.name)]}.onnx"
    for name, content in contents.items():
        write_file(home / f"{names[name]}.onnx", content)
    return files


def _has_default_ids(group: Group) -> bool:
    """Nobody asked for those, so a program that plays one agent need not know of them."""
    return bool(group.policy.inputs.ids) and group.policy.settings.agent_id == "auto"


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


def _model(group: Group, masked: bool) -> "ModelProto":
    from onnx.helper import set_model_props

    step, batch = _Step(group.policy, masked).eval(), torch.export.Dim("batch")
    try:
        with _quietly():
            program = torch.onnx.export(
                step,
                (list(step.examples.values()),),
                input_names=list(step.examples),
                output_names=step.output_names,
                dynamic_shapes=([{0: batch} for _ in step.examples],),
                dynamo=True,
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        cause = str(error.__cause__ or error).strip().partition("\n")[0]
        raise RunError(f"Torch cannot export policy {group.name!r} to ONNX: {cause}") from error
    assert program is not None
    model = program.model_proto
    for node in model.graph.node:
        del node.metadata_props[:]  # Stack traces, with the paths of the machine that exported it.
    facts = {
        "agents": _slots(group),
        "greedy": group.greedy or not group.can_sample,
        "observation_space": space_to_json(group.observation_space),
        "action_space": space_to_json(group.action_space),
    }
    set_model_props(model, {key: json.dumps(value) for key, value in facts.items()})
    return model


def _named_leaves(name: str, space: Space) -> dict[str, Space]:
    if not isinstance(space, spaces.Dict | spaces.Tuple):
        return {name: space}
    branches = space.items() if isinstance(space, spaces.Dict) else enumerate(space)
    return {
        path: leaf for key, inner in branches for path, leaf in _named_leaves(f"{name}.{key}", inner).items()
    }


def _zeros(shape: tuple[int, ...], dtype: Any) -> Tensor:
    return torch.from_numpy(np.zeros((_TRACED_BATCH, *shape), dtype))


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
