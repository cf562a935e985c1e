"""What the runner asks of a learner, and what every learner is given."""

import logging
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Protocol, runtime_checkable

import numpy as np
import torch
from torch import Tensor, nn

from marl_runtime.capture import afterwards, assumed, varying
from marl_runtime.envs.contract import AgentID, EnvSpec, Frame, Step
from marl_runtime.envs.entities import has_sets
from marl_runtime.envs.trees import Tree
from marl_runtime.errors import UsageError
from marl_runtime.learners.group import Group
from marl_runtime.learners.optimiser import Optimiser
from marl_runtime.learners.settings import AgentSettings, LearningSettings, Scheduled
from marl_runtime.networks.action_head import HeadKind
from marl_runtime.networks.set_encoders import is_set_encoder
from marl_runtime.networks.team_models.base import is_autoregressive, team_model_class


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


@runtime_checkable
class Stateful(Protocol):
    def state_dict(self) -> Any: ...

    def load_state_dict(self, state: Any, /) -> Any: ...


class Learner(ABC):
    """Acts for some of the agents. The runner calls `start` once, then `act`, `see_actions` and `observe`."""

    Settings: ClassVar[type[AgentSettings]] = LearningSettings
    HEAD: ClassVar[HeadKind] = "gaussian"
    """What its policies output."""
    MIXES: ClassVar[bool] = False
    """It fits one value to its agents' mean reward, so opposed sides each get a learner."""
    WHOLE_TEAM: ClassVar[bool] = False
    """It would be another algorithm if a team were split between learners."""
    AUTOREGRESSIVE: ClassVar[bool] = False
    """It can train a model whose agents act one after another."""
    learns: ClassVar[bool] = True

    def __init__(self, groups: Sequence[Group], context: Context) -> None:
        self.groups, self.context = groups, context
        self.steps = self.updates = 0
        self.logged: dict[str, Tensor] = {}
        """Numbers from the latest update, left on the device until someone reads them."""
        self.parts: dict[str, Stateful] = {}
        """What a checkpoint holds, besides the attributes that have a `state_dict`."""
        for group in groups if self.learns else ():
            group.policy.extra.update(self.extra_modules(group))
            group.policy.extra.to(context.device)

    @classmethod
    def check(cls, settings: Any, spec: EnvSpec) -> None:
        """Raise a `UsageError` if an agent with these settings cannot be trained in this env."""
        model = settings.model if cls.learns else "mlp"
        if team_model_class(model) and spec.turn_based:
            raise UsageError(f"model = {model!r} needs simultaneous actions, but {spec.name} is turn-based.")
        if is_autoregressive(model) and not cls.AUTOREGRESSIVE:
            raise UsageError(f"model = {model!r} has its agents act one after another. Use mat or mappo.")
        encoder = getattr(settings, "encoder", "")
        if encoder and is_set_encoder(encoder) and not any(map(has_sets, spec.observation_spaces.values())):
            raise UsageError(
                f"encoder = {encoder!r} reads sets of entities, but no agent of {spec.name} observes one. "
                "Declare a set as a Sequence of Boxes or as an EntityTable; docs/entities.md shows how."
            )
        if getattr(settings, "neighbours", "") and not team_model_class(model):
            raise UsageError("neighbours limits the messages of a team model. Set model = 'attention'.")

    def extra_modules(self, group: Group) -> Mapping[str, nn.Module]:
        """Modules that are trained with the group's policy, by its loss. They become `policy.extra`."""
        return {}

    def extra_fields(self, group: Group, step: Step) -> Mapping[str, Any]:
        """Arrays (E, A, ...) to store with the step. A loss finds them in `batch.extra`."""
        return {}

    @property
    def progress(self) -> float:
        """The share of the run's steps that have been taken."""
        return min(self.steps / self.context.total_steps, 1.0)

    @assumed
    def now(self, setting: Scheduled, decays: bool = False) -> float:
        """A schedule's value at this step. With `decays`, a plain number falls to 0 over the run."""
        if isinstance(setting, tuple):
            steps, values = zip(*setting, strict=True)
            return float(np.interp(self.steps, steps, values))
        return setting * (1 - self.progress) if decays else setting

    @varying
    def coefficient(self, setting: Scheduled, decays: bool = False) -> float:
        """`now` as a tensor, for a factor that may change at every update and yet leave it as fast."""
        return self.now(setting, decays)

    def make_optimiser(
        self, network: nn.Module, settings: LearningSettings, lr: Scheduled | None = None
    ) -> Optimiser:
        """Adam with the settings' clipping and schedule. Its state holds the network's weights too."""
        rate = settings.lr if lr is None else lr
        return Optimiser(network.to(self.context.device), settings, lambda: self.now(rate, settings.lr_decay))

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

    def values(self, frames: Sequence[Frame], actions: Sequence[Mapping[AgentID, Tree]]) -> Tensor | None:
        """(T, its agents), in the env's units, for one env's frames from an episode's start on.

        `actions` are everybody's greedy ones. None where the learner estimates no values.
        """
        return None

    @afterwards
    def log(self, group: Group, /, **numbers: Tensor | float) -> None:
        """They appear as `train/GROUP/NAME`."""
        for name, number in numbers.items():
            self.logged[f"{group.name}/{name}"] = torch.as_tensor(number).detach()

    def close(self) -> None:  # noqa: B027
        """Release threads."""

    def state_dict(self) -> dict[str, Any]:
        parts = {name: part.state_dict() for name, part in self._saved_parts().items()}
        return {"steps": self.steps, "updates": self.updates, "logged": self.logged, "parts": parts}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.steps, self.updates, self.logged = state["steps"], state["updates"], dict(state["logged"])
        parts = self._saved_parts()
        for name, part in parts.items():
            part.load_state_dict(state["parts"][name])
        if lost := {name.partition(".")[0] for name in state["parts"].keys() - parts.keys() if "." in name}:
            logging.getLogger("marl_runtime").warning(
                "The checkpoint has state for %s.%s, but a new learner has nothing to load it into, so it "
                "starts over. Build it in __init__, or in load_state_dict before calling super().",
                type(self).__name__,
                min(lost),
            )

    def _saved_parts(self) -> dict[str, Stateful]:
        """`parts`, the modules and optimisers that a subclass keeps, and any policy that they leave out."""
        parts = dict(self.parts)
        held = {id(x) for part in parts.values() for x in (part, getattr(part, "network", None))}
        for name, value in vars(self).items():
            found = _stateful_in(value if _is_container(value) else [value], name)
            parts |= {path: x for path, x in found if id(x) not in held}
        networks = (getattr(part, "network", part) for part in parts.values())
        held = {id(x) for network in networks if isinstance(network, nn.Module) for x in network.modules()}
        for index, group in enumerate(self.groups if self.learns else ()):
            own = {f"weights {index}": group.policy, "team model": group.team_model}
            parts |= {name: x for name, x in own.items() if x is not None and id(x) not in held}
        return parts


def _is_container(value: Any) -> bool:
    return isinstance(value, dict | list | tuple) and not isinstance(value, Stateful)


def _stateful_in(container: Any, path: str) -> Iterator[tuple[str, Stateful]]:
    for key, value in container.items() if isinstance(container, dict) else enumerate(container):
        if _is_container(value):
            yield from _stateful_in(value, f"{path}.{key}")
        elif isinstance(value, Stateful) and not isinstance(value, type):
            yield f"{path}.{key}", value
