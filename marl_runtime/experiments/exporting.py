"""`marl export`: one ONNX file for each policy, which takes one step for a batch of agents."""

import json
import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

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
from marl_runtime.networks.encoders import shape_of
from marl_runtime.networks.policy import Policy
from marl_runtime.networks.recurrent import History
from marl_runtime.training.run_folder import RunFolder
from marl_runtime.training.saved_team import load_team
from marl_runtime.training.spaces_json import space_to_json
from marl_runtime.training.team import Member

_TRACED_BATCH = 3  # Tracing takes a size of 1 for a constant.
_CHATTY_LOGGERS = ("torch.onnx", "torch.export", "onnxscript", "onnx_ir")


class _GreedyStep(nn.Module):
    """From `examples`-like tensors, each (B, ...), to the action's leaves and the next memory."""

    def __init__(self, policy: Policy, masked: bool) -> None:
        super().__init__()
        self.policy = policy
        observed = _named_leaves("obs", policy.observation_space)
        self.examples = {name: _zeros(shape_of(leaf), leaf.dtype) for name, leaf in observed.items()}
        self._read_as = {
            name: torch.int64 if isinstance(leaf, spaces.Discrete | spaces.MultiDiscrete) else torch.float32
            for name, leaf in observed.items()
        }
        self._given_as = [_zeros((), leaf.dtype).dtype for leaf in leaf_spaces(policy.action_space)]
        self.output_names = list(_named_leaves("action", policy.action_space))
        if masked:
            self.examples["action_mask"] = _zeros((sum(mask_parts(policy.action_space)),), bool)
        if policy.settings.agent_id:
            self.examples["agent_id"] = _zeros((), np.int64)
        if policy.core.memory_width:
            self.examples["memory"] = _zeros((policy.core.memory_width,), np.float32)
            self.output_names.append("next_memory")

    def forward(self, tensors: list[Tensor]) -> list[Tensor]:
        # The policy reads (T, B, A, ...). Here T and A are 1.
        given = {name: x.unsqueeze(1) for name, x in zip(self.examples, tensors, strict=True)}
        obs = [given[name].to(dtype).unsqueeze(0) for name, dtype in self._read_as.items()]
        history, head = History(given.get("memory")), self.policy.head
        outputs, memories = self.policy(obs, given.get("action_mask"), history, given.get("agent_id"))
        leaves = head.for_env(head.greedy(outputs[0, :, 0]))
        action = [leaf.to(dtype) for leaf, dtype in zip(leaves, self._given_as, strict=True)]
        return [*action, memories[0, :, 0]] if "memory" in given else action


def export_run(run: Folder, out: Folder | None = None, *, which: str = "last") -> dict[str, Path]:
    """Write the policies into `out`, by default the run's `onnx/`. Returns each agent's file."""
    require_extra("export", "onnx", "onnxscript")
    folder = RunFolder(run)
    masked = set(folder.read_description()["env"]["masked_agents"])
    members = [member for member in load_team(run, which).members if member.policy is not None]
    if not members:
        raise UsageError(f"No agent of {folder.path} has a network to export.")
    home = folder.path / "onnx" if out is None else Path(out).expanduser()
    names, files = file_names(member.name for member in members), dict[str, Path]()
    for member in members:
        path = write_file(
            home / f"{names[member.name]}.onnx", _model(member, bool(masked & {*member.agents}))
        )
        files |= dict.fromkeys(map(str, member.agents), path)
    return files


def _model(member: Member, masked: bool) -> bytes:
    from onnx.helper import set_model_props

    assert member.policy is not None
    step, batch = _GreedyStep(member.policy, masked).eval(), torch.export.Dim("batch")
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
        raise RunError(f"Torch cannot export policy {member.name!r} to ONNX: {cause}") from error
    assert program is not None
    model = program.model_proto
    for node in model.graph.node:
        del node.metadata_props[:]  # Stack traces, with the paths of the machine that exported it.
    slots = member.slots or range(len(member.agents))
    facts = {
        "agents": dict(zip(map(str, member.agents), slots, strict=True)),
        "observation_space": space_to_json(member.observation_space),
        "action_space": space_to_json(member.action_space),
    }
    set_model_props(model, {key: json.dumps(value) for key, value in facts.items()})
    return model.SerializeToString()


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
