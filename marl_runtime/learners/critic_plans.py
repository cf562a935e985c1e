"""Which critics a learner has, which policies each serves, and what each reads."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import TypeVar

from torch import Tensor

from marl_runtime.buffers.frames import FrameReader
from marl_runtime.envs.contract import EnvSpec
from marl_runtime.errors import UsageError
from marl_runtime.learners.base import Context
from marl_runtime.learners.group import Group
from marl_runtime.learners.settings import CriticSettings, Scheduled
from marl_runtime.networks.inputs import Inputs, Source
from marl_runtime.networks.layers import concatenate
from marl_runtime.networks.registry import network_settings
from marl_runtime.networks.settings import NetworkSettings
from marl_runtime.networks.team_models.base import team_model_class

T = TypeVar("T")

# With the network's settings, these decide whether two policies' critics would be alike.
_TRAINING_SETTINGS = ("lr_decay", "adam_eps", "weight_decay", "max_grad_norm", "normalize_values")


def central_input(wanted: str, spec: EnvSpec) -> str:
    """ "joined" or "state"."""
    if wanted == "state" and spec.state_space is None:
        reason = (
            f"its state() does not work ({spec.state_fault})" if spec.state_fault else "it has no state()"
        )
        raise UsageError(f"critic_input is 'state', but in {spec.name} {reason}. Use 'joined' or 'auto'.")
    return "joined" if wanted == "joined" or spec.state_space is None or spec.state_is_joined else "state"


def critic_input(settings: CriticSettings, spec: EnvSpec) -> str:
    """ "own", "joined", "state", or "tokens", which is the joined observations and who is alive."""
    if not team_model_class(settings.critic):
        return "own" if settings.critic_input == "own" else central_input(settings.critic_input, spec)
    if settings.critic_input not in ("auto", "joined"):
        raise UsageError(
            f"critic = {settings.critic!r} reads every agent's observation, so critic_input must be 'auto' "
            f"or 'joined', but is {settings.critic_input!r}."
        )
    return "tokens"


def reader_for(
    groups: Sequence[Group], inputs: Collection[str], context: Context, others_actions: bool = False
) -> FrameReader:
    """A reader of the groups' observations, and of whatever else these critic inputs need."""
    return FrameReader(
        context.spec,
        [group.agents for group in groups],
        others="joined" in inputs or "tokens" in inputs,
        state="state" in inputs,
        others_actions=others_actions and {*inputs} != {"own"},
        liveness="tokens" in inputs,
    )


def central_sources(kind: str, groups: Sequence[Group], reader: FrameReader) -> dict[int, Source]:
    """The sources of a central input, by their place in `Observed.sources`."""
    sources = [group.policy.source for group in groups]
    sources += [Source(*source) for source in [*reader.sources[len(groups) :], *reader.action_sources]]
    places = [reader.observers] if kind == "state" else [*range(reader.observers)]
    places += [*range(len(reader.sources), len(sources)), *[len(reader.sources) - 1] * (kind == "tokens")]
    return {place: sources[place] for place in places}


@dataclass(frozen=True)
class CriticPlan:
    groups: list[int]
    """Those that it serves. Its outputs are their agents, in this order."""
    columns: list[slice]
    sources: dict[int, Source]
    central: bool
    """It reads more than an agent's own observation and action."""
    joined: bool
    """It runs once for each env, and not once for each agent."""
    network: NetworkSettings
    lr: Scheduled

    @property
    def served(self) -> list[int]:
        """The places of its agents among the learner's."""
        return [place for columns in self.columns for place in range(columns.start, columns.stop)]

    @property
    def agents(self) -> int:
        return sum(columns.stop - columns.start for columns in self.columns)

    @property
    def outputs(self) -> int:
        """Values in each of the network's rows."""
        return self.agents if self.joined else 1

    def outputs_of(self, groups: Sequence[int]) -> slice:
        """Which of those belong to these neighbours among its groups."""
        ends = [0, *accumulate(columns.stop - columns.start for columns in self.columns)]
        first = self.groups.index(groups[0])
        return slice(ends[first], ends[first + len(groups)]) if self.joined else slice(None)

    def make_inputs(self) -> Inputs:
        own = None if self.joined else [*self.sources].index(self.groups[0])
        return Inputs([*self.sources.values()], self.network, self.central, own)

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
        kind = critic_input(settings, spec)
        joined = kind != "own" and settings.critic_input != "agent_specific"
        network = _critic_network(settings, kind, joined)
        lr = group.settings.lr if settings.critic_lr == "auto" else settings.critic_lr
        alike = (kind, repr(network), lr, *(getattr(settings, name) for name in _TRAINING_SETTINGS))
        key = alike if settings.share_critic and joined else index
        if key not in plans:
            sources = {} if kind == "own" else central_sources(kind, groups, reader)
            sources |= {} if joined else {index: group.policy.source}
            plans[key] = CriticPlan([], [], sources, kind != "own", joined, network, lr)
        plans[key].groups.append(index)
        plans[key].columns.append(reader.columns[index])
    return list(plans.values())


def _critic_network(settings: CriticSettings, kind: str, joined: bool) -> NetworkSettings:
    values = dict(settings) | {"model": settings.critic, "encoder": "", "neighbours": "", "output_gain": 1.0}
    if settings.critic_hidden != "auto":
        values["hidden"] = settings.critic_hidden
    if kind == "tokens":
        values |= {"rnn": "none", "input_norm": False}
    elif joined:
        values["agent_id"] = False
    return network_settings(values)
