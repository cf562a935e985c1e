"""Which critics a learner has, which policies each serves, and what each reads."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeVar

from torch import Tensor

from marl_runtime.buffers.frames import FrameReader
from marl_runtime.envs.contract import EnvSpec
from marl_runtime.errors import UsageError
from marl_runtime.learners.base import Context
from marl_runtime.learners.group import Group
from marl_runtime.learners.settings import CriticSettings
from marl_runtime.networks.inputs import Inputs, Source
from marl_runtime.networks.layers import concatenate
from marl_runtime.networks.settings import NetworkSettings

T = TypeVar("T")

# With the network's settings, these decide whether two policies' critics would be alike.
_TRAINING_SETTINGS = ("lr_decay", "adam_eps", "weight_decay", "max_grad_norm", "normalize_values")


def resolve_input(wanted: str, spec: EnvSpec) -> str:
    """ "own", "joined" or "state"."""
    if wanted == "state" and spec.state_space is None:
        reason = (
            f"its state() does not work ({spec.state_fault})" if spec.state_fault else "it has no state()"
        )
        raise UsageError(f"critic_input is 'state', but in {spec.name} {reason}. Use 'joined' or 'auto'.")
    if wanted in ("auto", "state"):
        return "joined" if spec.state_space is None or spec.state_is_joined else "state"
    return wanted


def reader_for(
    groups: Sequence[Group], wanted: Sequence[str], context: Context, others_actions: bool = False
) -> FrameReader:
    """A reader of the groups' observations, and of whatever else the `wanted` critic inputs need."""
    inputs = {resolve_input(name, context.spec) for name in wanted}
    agents = [group.agents for group in groups]
    return FrameReader(
        context.spec,
        agents,
        context.device,
        "joined" in inputs,
        "state" in inputs,
        others_actions and inputs != {"own"},
    )


def central_sources(kind: str, groups: Sequence[Group], reader: FrameReader) -> dict[int, Source]:
    """The sources of a "joined" or "state" input, by their place in `Observed.sources`."""
    sources = [group.policy.source for group in groups]
    sources += [Source(*source) for source in reader.sources[len(groups) :]]
    actions = {len(sources) + index: Source(*source) for index, source in enumerate(reader.action_sources)}
    if kind == "state":
        return {len(sources) - 1: sources[-1]} | actions
    return dict(enumerate(sources[:-1] if reader.reads_state else sources)) | actions


@dataclass(frozen=True)
class CriticPlan:
    members: list[int]
    """The groups that it serves. Its outputs are their agents, in this order."""
    columns: list[slice]
    sources: dict[int, Source]
    joined: bool
    network: NetworkSettings
    lr: float

    @property
    def agents(self) -> int:
        return sum(columns.stop - columns.start for columns in self.columns)

    @property
    def outputs(self) -> int:
        """Values in each of the network's rows."""
        return self.agents if self.joined else 1

    def make_inputs(self) -> Inputs:
        return Inputs(list(self.sources.values()), self.network, self.joined)

    def read(self, sources: Sequence[T]) -> tuple[T, ...]:
        """Its own part of something that is listed by source."""
        return tuple(sources[index] for index in self.sources)

    def select(self, x: Tensor) -> Tensor:
        """Its own agents' columns of (..., N)."""
        return x if self.agents == x.shape[-1] else concatenate([x[..., columns] for columns in self.columns])

    def place(self, whole: Tensor, own: Tensor) -> None:
        """Write what `select` would read."""
        parts = own.split([columns.stop - columns.start for columns in self.columns], -1)
        for columns, part in zip(self.columns, parts, strict=True):
            whole[..., columns] = part


def plan_critics(groups: Sequence[Group], reader: FrameReader, spec: EnvSpec) -> list[CriticPlan]:
    plans: dict[object, CriticPlan] = {}
    for index, group in enumerate(groups):
        settings = group.settings
        assert isinstance(settings, CriticSettings)
        kind = resolve_input(settings.critic_input, spec)
        shape = {name: getattr(settings, name) for name in NetworkSettings.model_fields}
        shape |= {"encoder": "", "output_gain": 1.0, "agent_id": kind == "own" and shape["agent_id"]}
        if settings.critic_hidden != "auto":
            shape["hidden"] = settings.critic_hidden
        network = NetworkSettings(**shape)
        lr = group.settings.lr if settings.critic_lr == "auto" else settings.critic_lr
        alike = (kind, network, lr, *(getattr(settings, name) for name in _TRAINING_SETTINGS))
        key = alike if settings.share_critic and kind != "own" else index
        if key not in plans:
            sources = {index: group.policy.source} if kind == "own" else central_sources(kind, groups, reader)
            plans[key] = CriticPlan([], [], sources, kind != "own", network, lr)
        plans[key].members.append(index)
        plans[key].columns.append(reader.columns[index])
    return list(plans.values())
