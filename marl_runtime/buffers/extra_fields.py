"""What a learner's subclass stores beside each step. Its shapes are known only once it is first written."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from marl_runtime.buffers.storage import require_memory
from marl_runtime.errors import UsageError


class ExtraFields:
    def __init__(self, leading: tuple[int, ...], agents: Sequence[int], device: torch.device) -> None:
        """`leading` are the buffer's axes, and `agents` counts those of each group."""
        self._leading, self._agents, self._device = leading, agents, device
        self.fields: tuple[dict[str, Tensor], ...] = tuple({} for _ in agents)
        self._is_blank = True

    def write(self, rows: Any, num_envs: int, values: Sequence[Mapping[str, Any]]) -> None:
        """`rows` selects a row for each env."""
        for fields, agents, given in zip(self.fields, self._agents, values, strict=True):
            if not self._is_blank and fields.keys() != given.keys():
                raise UsageError(f"extra_fields gave {[*fields]} at first, and now gives {[*given]}.")
            for name, value in given.items():
                tensor = torch.as_tensor(value, device=self._device).detach()
                expected = (
                    num_envs,
                    agents,
                    *(fields[name].shape[len(self._leading) + 1 :] if name in fields else tensor.shape[2:]),
                )
                if tensor.shape != expected:
                    raise UsageError(
                        f"The extra field {name!r} must have a row for each env and agent, {expected}, "
                        f"but has shape {tuple(tensor.shape)}."
                    )
                if name not in fields:
                    fields[name] = self._allocate(name, tensor)
                fields[name][rows] = tensor.to(fields[name].dtype)
        self._is_blank = False

    def _allocate(self, name: str, example: Tensor) -> Tensor:
        dtype = torch.float32 if example.is_floating_point() else example.dtype
        shape = torch.Size((*self._leading, *example.shape[1:]))
        require_memory(
            shape.numel() * dtype.itemsize, self._device, f"The extra field {name!r}", "Store less."
        )
        return example.new_zeros(shape, dtype=dtype)

    def state_dict(self) -> tuple[dict[str, Tensor], ...]:
        return self.fields

    def load_state_dict(self, state: Sequence[Mapping[str, Tensor]]) -> None:
        self.fields = tuple(
            {name: x.to(self._device, copy=True) for name, x in each.items()} for each in state
        )
