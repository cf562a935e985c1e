"""The description of a particle scenario: its entities, and the functions that make its rules."""

import math
from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, TypeAlias

from marl_runtime.compiled.options import check_flag, check_number
from marl_runtime.envs.validation import check_whole_number
from marl_runtime.errors import UsageError, unknown_name
from marl_runtime.mpe.options import MOST_ENTITIES, check_positive

Color: TypeAlias = tuple[float, float, float]
"""Red, green and blue, each from 0 to 1."""


@dataclass(frozen=True, kw_only=True)
class Entity:
    size: float = 0.05
    """The radius."""
    color: Color = (0.25, 0.25, 0.25)
    collide: bool = False
    """Pushes, and is pushed by, other entities that collide."""
    movable: bool = False
    mass: float = 1.0
    max_speed: float | None = None

    def __post_init__(self) -> None:
        check_number("size", self.size, 0.0)
        check_positive("mass", self.mass)
        if self.max_speed is not None:
            check_positive("max_speed", self.max_speed)
        check_flag("collide", self.collide)
        check_flag("movable", self.movable)
        if not hasattr(self.color, "__len__") or len(self.color) != 3:
            raise UsageError(f"color must be three numbers from 0 to 1, found {self.color!r}.")
        for part in self.color:
            check_number("color", part, 0.0, 1.0)


@dataclass(frozen=True, kw_only=True)
class Landmark(Entity):
    """An entity that takes no actions."""


@dataclass(frozen=True)
class Agent(Entity):
    name: str
    _: KW_ONLY
    movable: bool = True
    speaks: bool = False
    force: float = 5.0
    """Of a full move."""

    def __post_init__(self) -> None:
        super().__post_init__()
        check_flag("speaks", self.speaks)
        check_number("force", self.force, 0.0)
        if not (self.movable or self.speaks):
            raise UsageError(f"Agent {self.name!r} neither moves nor speaks. Make it a Landmark.")


@dataclass(frozen=True)
class Sight:
    """Limits on what `put_landmarks` and `put_other_agents` show. The fields are mpe2's options."""

    num_agent_neighbors: int | None = None
    num_landmark_neighbors: int | None = None
    radius: float | None = None
    knn_mode: str = "compact"

    def __post_init__(self) -> None:
        for name in ("num_agent_neighbors", "num_landmark_neighbors"):
            if getattr(self, name) is not None:
                check_whole_number(name, getattr(self, name), 1, MOST_ENTITIES)
        if self.radius is not None:
            check_positive("radius", self.radius)
        if self.knn_mode not in ("compact", "masked"):
            raise unknown_name("knn_mode", self.knn_mode, ("compact", "masked"))


FULL_SIGHT = Sight()


@dataclass(frozen=True, kw_only=True)
class Scenario:
    """Entities and rules. `reset`, `observe` and `reward` are plain functions that Numba can compile."""

    agents: Sequence[Agent]
    landmarks: Sequence[Landmark] = ()
    reset: Callable[..., None]
    """reset(world): place the entities. Everything starts at zero."""
    observe: Callable[..., None]
    """observe(world, agent, out): append that agent's observation, always of one length."""
    reward: Callable[..., bool | None]
    """reward(world, rewards): fill the (A,) zeros after the physics. Returning True ends the episode."""
    words: int = 0
    """The length of a message."""
    memory: int = 0
    """The length of `world.memory`."""
    settings: Sequence[float] = ()
    """`world.settings`. Unlike constants in the functions, they can change with no new compilation."""
    sight: Sight = FULL_SIGHT
    max_cycles: int = 25
    continuous_actions: bool = False
    original_rules: bool = False
    """marlbenchmark's physics, move order, two-part actions and summed rewards."""
    paint: Callable[[Any, Any], None] | None = None
    """paint(memory, colors): change the (N, 3) colors of one picture. It is not compiled."""
    dynamic_rescaling: bool = True
    """Whether discs shrink as the picture zooms out."""

    def __post_init__(self) -> None:
        self._check_entities()
        for name in ("reset", "observe", "reward"):
            if not callable(getattr(self, name)):
                raise UsageError(f"{name} must be a function, found {getattr(self, name)!r}.")
        least_words = int(any(agent.speaks for agent in self.agents))
        check_whole_number("words", self.words, least_words, MOST_ENTITIES)
        check_whole_number("memory", self.memory, 0, MOST_ENTITIES**2)
        check_whole_number("max_cycles", self.max_cycles, 1, 2**63 - 1)
        for name in ("continuous_actions", "original_rules", "dynamic_rescaling"):
            check_flag(name, getattr(self, name))
        for setting in self.settings:
            check_number(
                "Each of settings", float(setting) if isinstance(setting, bool) else setting, -math.inf
            )

    @property
    def entities(self) -> list[Entity]:
        return [*self.agents, *self.landmarks]

    def _check_entities(self) -> None:
        for name, kind in (("agents", Agent), ("landmarks", Landmark)):
            found = getattr(self, name)
            if not isinstance(found, Sequence) or not all(isinstance(entity, kind) for entity in found):
                raise UsageError(f"{name} must be a list of {kind.__name__}, found {found!r:.200}.")
        check_whole_number("The number of agents", len(self.agents), 1)
        check_whole_number("The number of entities", len(self.entities), 1, MOST_ENTITIES)
        names = [agent.name for agent in self.agents]
        for name in names:
            if names.count(name) > 1:
                raise UsageError(f"Two agents are named {name!r}.")
