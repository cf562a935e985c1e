"""One step of play as a module of flat, named tensors, which is what ONNX can trace."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from gymnasium import Space, spaces
from torch import Tensor, nn

from marl_runtime.envs.entities import EntityTable
from marl_runtime.envs.masks import mask_parts
from marl_runtime.envs.trees import leaf_spaces
from marl_runtime.learners.group import Group
from marl_runtime.learners.joint_policy import JointPolicy, PolicyInput
from marl_runtime.networks.encoders import exact_dtype, shape_of
from marl_runtime.networks.policy import Policy
from marl_runtime.networks.recurrent import History
from marl_runtime.networks.set_encoders import is_set_encoder

_TRACED_BATCH, _TRACED_ROWS = 3, 7  # Tracing takes a size of 1 for a constant.


class _Ports:
    """The names of what one agent of a policy is given and gives, each (B, ...)."""

    def __init__(self, policy: Policy, masked: bool) -> None:
        self._head = policy.head
        observed = _named_leaves("obs", policy.observation_space)
        self.tables = {
            name: leaf.with_rows(_TRACED_ROWS)
            for name, leaf in observed.items()
            if isinstance(leaf, EntityTable) and is_set_encoder(policy.settings.encoder)
        }
        """The inputs that may have any number of rows."""
        self.examples = {name: _zeros(shape_of(x), x.dtype) for name, x in (observed | self.tables).items()}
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
        if policy.core.hidden_state_width:
            self.examples["memory"] = _zeros((policy.core.hidden_state_width,), np.float32)
            self.output_names.append("next_memory")
        for path, leaf in _named_leaves("", policy.action_space).items():
            kinds = ("mean", "std") if isinstance(leaf, spaces.Box) else ("probabilities",)
            self.output_names += [kind + path for kind in kinds]

    def read(self, given: Mapping[str, Tensor]) -> tuple[list[Tensor], Tensor | None, History]:
        """From (B, A, ...) by name to what the policy reads, for a run of one step."""
        obs = [given[name].to(dtype)[None] for name, dtype in self._read_as.items()]
        return (
            obs,
            given["action_mask"][None] if "action_mask" in given else None,
            History(given.get("memory")),
        )

    def write(self, outputs: Tensor, hidden_state: Tensor) -> list[Tensor]:
        leaves = self._head.for_env(self._head.greedy(outputs))
        action = [leaf.to(dtype) for leaf, dtype in zip(leaves, self._given_as, strict=True)]
        distribution = [x for leaf in self._head.distribution(outputs) for x in leaf.values()]
        return [*action, *[hidden_state] * ("memory" in self.examples), *distribution]


class PolicyStep(nn.Module):
    """For a batch of agents, from tensors like `examples` to those called `output_names`."""

    def __init__(self, policy: Policy, masked: bool) -> None:
        super().__init__()
        self.policy, self._ports = policy, _Ports(policy, masked)
        self.examples, self.output_names = dict(self._ports.examples), self._ports.output_names
        self.tables = {name: name for name in self._ports.tables}
        """For each input that may have any number of rows, what that number is called."""
        if policy.inputs.ids:
            self.examples["agent_id"] = _zeros((), np.int64)
        if "memory" in self.examples:  # It comes last.
            self.examples["memory"] = self.examples.pop("memory")

    def forward(self, tensors: list[Tensor]) -> list[Tensor]:
        given = {name: x.unsqueeze(1) for name, x in zip(self.examples, tensors, strict=True)}
        outputs, hidden_states = self.policy(*self._ports.read(given), given.get("agent_id"))
        return self._ports.write(outputs[0, :, 0], hidden_states[0, :, 0])


class TeamStep(nn.Module):
    """The same for a batch of envs, and all the agents of a team model. Names begin with the agent's."""

    def __init__(self, groups: Sequence[Group], masked: frozenset[str], agents: Sequence[str]) -> None:
        super().__init__()
        self._joint = JointPolicy(groups, 0, agents)
        self.network = self._joint.network()
        self._ports = [_Ports(group.policy, bool(masked & {*group.agents})) for group in groups]
        self.examples: dict[str, Tensor] = {}
        self.output_names: list[str] = []
        self.tables: dict[str, str] = {}
        for group, ports in zip(groups, self._ports, strict=True):
            ports.examples["alive"] = _zeros((), bool)
            for agent in group.agents:
                self.examples |= {f"{agent}.{name}": x.clone() for name, x in ports.examples.items()}
                self.tables |= {f"{agent}.{name}": f"{group.name}.{name}" for name in ports.tables}
                self.output_names += [f"{agent}.{name}" for name in ports.output_names]

    def forward(self, tensors: list[Tensor]) -> list[Tensor]:
        given, groups, inputs = dict(zip(self.examples, tensors, strict=True)), self._joint.groups, []
        for group, ports in zip(groups, self._ports, strict=True):
            own = {
                name: torch.stack([given[f"{x}.{name}"] for x in group.agents], 1) for name in ports.examples
            }
            inputs.append(PolicyInput(*ports.read(own), own["alive"][None]))
        acted = self._joint.act(inputs, lambda index, outputs: groups[index].policy.head.greedy(outputs))
        return [
            tensor
            for ports, (outputs, _, hidden_states) in zip(self._ports, acted, strict=True)
            for slot in range(outputs.shape[1])
            for tensor in ports.write(outputs[:, slot], hidden_states[:, slot])
        ]


def _named_leaves(name: str, space: Space) -> dict[str, Space]:
    if not isinstance(space, spaces.Dict | spaces.Tuple):
        return {name: space}
    branches = space.items() if isinstance(space, spaces.Dict) else enumerate(space)
    return {
        path: leaf for key, inner in branches for path, leaf in _named_leaves(f"{name}.{key}", inner).items()
    }


def _zeros(shape: tuple[int, ...], dtype: Any) -> Tensor:
    return torch.from_numpy(np.zeros((_TRACED_BATCH, *shape), dtype))
