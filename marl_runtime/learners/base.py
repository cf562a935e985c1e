"""What the runner asks of a learner."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Protocol

import torch
from torch import Tensor

from marl_runtime.envs.contract import AgentID, EnvSpec, Frame, Step
from marl_runtime.envs.trees import Tree
from marl_runtime.learners.group import Group


@dataclass(frozen=True)
class Context:
    """What a learner needs to know of the run."""

    spec: EnvSpec
    num_envs: int
    total_steps: int = 1
    device: torch.device = torch.device("cpu")  # noqa: RUF009
    threads: int = 1
    teammates: tuple[AgentID, ...] = ()
    """Under a common reward, all the agents that are paid it, whichever learner they belong to."""


class Stateful(Protocol):
    def state_dict(self) -> Any: ...

    def load_state_dict(self, state: Any, /) -> Any: ...


class Learner(ABC):
    """Acts for some of the agents. The runner calls `start` once, then `act`, `see_actions` and `observe`."""

    learns = True

    def __init__(self, context: Context) -> None:
        self.context = context
        self.steps = self.updates = 0
        self.logged: dict[str, Tensor] = {}
        """Numbers from the latest update, left on the device until someone reads them."""
        self.parts: dict[str, Stateful] = {}
        """Everything else that a checkpoint must hold."""

    @property
    def progress(self) -> float:
        """The share of the run's steps that have been taken."""
        return min(self.steps / self.context.total_steps, 1.0)

    def start(self, frame: Frame) -> None:
        """Every env begins a new episode at `frame`."""
        self.forget()

    def forget(self) -> None:  # noqa: B027
        """Drop what is remembered of the open episodes."""

    @abstractmethod
    def act(self, frame: Frame) -> Mapping[AgentID, Tree]:
        """Actions for this learner's agents."""

    def see_actions(self, actions: Mapping[AgentID, Tree]) -> None:  # noqa: B027
        """Every agent's actions, just before the env takes them."""

    def observe(self, step: Step) -> None:
        """See what the last actions led to, and update if it is time."""
        self.steps += self.context.num_envs

    def log(self, group: Group, **numbers: Tensor) -> None:
        for name, number in numbers.items():
            self.logged[f"{group.name}/{name}"] = number

    def close(self) -> None:  # noqa: B027
        """Release threads."""

    def state_dict(self) -> dict[str, Any]:
        parts = {name: part.state_dict() for name, part in self.parts.items()}
        return {"steps": self.steps, "updates": self.updates, "logged": self.logged, "parts": parts}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.steps, self.updates, self.logged = state["steps"], state["updates"], dict(state["logged"])
        for name, part in self.parts.items():
            part.load_state_dict(state["parts"][name])
