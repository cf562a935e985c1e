"""The description of a compiled env: its spaces, its arrays, and the functions that make its rules."""

import keyword
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from inspect import isfunction, signature
from typing import Any, ClassVar

import numpy as np
from gymnasium import Space

from marl_runtime.compiled.options import check_flag
from marl_runtime.envs.contract import AgentID
from marl_runtime.envs.trees import leaf_spaces
from marl_runtime.envs.validation import check_whole_number
from marl_runtime.envs.values import LEAF_SPACES, describe
from marl_runtime.errors import UsageError, unknown_name

_PARAMETERS = {
    "reset": ("world",),
    "step": ("world", "actions", "rewards"),
    "observe": ("world", "agent", "out"),
    "mask": ("world", "agent", "legal"),
    "state": ("world", "out"),
}
_BUILT_IN = {
    "steps": "It counts the steps of the episode.",
    "stream": "It holds the random numbers.",
    "num_agents": "It counts the agents.",
    "alive": "Game(deaths=True) provides it.",
    "turn": "Game(turn_based=True) provides it.",
}


@dataclass(frozen=True, kw_only=True, eq=False)
class Game:
    """A multi-agent env as data. Its rules are plain functions that Numba can compile.

    They get one env as `world`, with the `arrays`, `constants` and `scratch` as attributes. Agents are
    numbered in the order of `action_spaces`, and A is how many there are.
    """

    observation_spaces: Mapping[AgentID, Space]
    action_spaces: Mapping[AgentID, Space]
    arrays: Mapping[str, Any]
    """All that changes, as arrays or single numbers. Each episode begins with these values."""
    reset: Callable[..., None]
    """reset(world): set up an episode."""
    step: Callable[..., bool | None]
    """step(world, actions, rewards): play a step and fill the (A,) zeros. True terminates the episode."""
    observe: Callable[..., None]
    """observe(world, agent, out): fill `out`, flat zeros, with the numbers of the agent's observation."""
    mask: Callable[..., None] | None = None
    """mask(world, agent, legal): set the agent's illegal actions to False."""
    state: Callable[..., None] | None = None
    """state(world, out): fill `out`, flat zeros, with the numbers of `state_space`."""
    state_space: Space | None = None
    constants: Mapping[str, Any] = field(default_factory=dict)
    """Read-only. Unlike constants in the functions, they can change with no new compilation."""
    scratch: Mapping[str, Any] = field(default_factory=dict)
    """Arrays to work in. They are shared between envs, so nothing in them lasts beyond a call."""
    infos: Sequence[str] = ()
    """Names of `arrays` that each step reports: one number for all agents, or (A,) with one for each."""
    max_steps: int | None = None
    deaths: bool = False
    """Whether agents leave and join, through `world.alive`."""
    turn_based: bool = False
    """Whether only the agent `world.turn` acts."""
    common_reward: bool = False
    checked: bool = True
    """Whether indices are checked, and observations and rewards for being finite."""
    fixed_shapes: bool = False
    """Whether to compile anew for each set of the arrays' shapes, which makes short loops faster."""
    render: Callable[[Any], np.ndarray] | None = None
    """render(world): a uint8 (height, width, 3) picture. It is not compiled."""
    copy_from: Callable[[Any, Any], None] | None = None
    """copy_from(world, env): set the arrays from a Python env, for comparing the two. It is not compiled."""

    # What follows is for a family of games with an engine of its own, as the particle worlds are.
    stock_mpe: bool = field(default=False, repr=False)
    state_is_joined: ClassVar[bool] = False
    fills_observations: ClassVar[bool] = False
    """`observe` writes every number, so `out` need not be cleared."""
    has_engine: ClassVar[bool] = False
    """The actions go to `engine`, and `step` gets None in their place."""

    def __post_init__(self) -> None:
        self._check_spaces()
        self._check_functions()
        self._check_fields()
        if self.max_steps is not None:
            check_whole_number("max_steps", self.max_steps, 1, 2**63 - 1)
        for name in ("deaths", "turn_based", "common_reward", "checked", "fixed_shapes"):
            check_flag(name, getattr(self, name))

    @property
    def agents(self) -> tuple[AgentID, ...]:
        return tuple(self.action_spaces)

    @property
    def has_roll(self) -> bool:
        """Whether it can happen that an agent does not act."""
        return bool(self.deaths or self.turn_based)

    def engine(
        self, arrays: dict[str, np.ndarray], actions: Any, start: int, stop: int
    ) -> Callable[[], None]:
        """A call that applies the `ActionBuffer` to the envs in range(start, stop), ahead of `step`."""
        raise NotImplementedError

    def snapshot_name(self, array: str) -> str | None:
        """None for an array that need not be saved."""
        return f"world.{array}"

    def first_values(self) -> dict[str, np.ndarray]:
        """All of one env's arrays, the built-in ones too, as an episode finds them."""
        values = {name: np.array(value, order="C") for name, value in self.arrays.items()}
        values |= {"steps": np.array(0), "stream": np.zeros(1, np.uint64)}
        values |= {"alive": np.ones(len(self.agents), bool)} if self.has_roll else {}
        return values | ({"turn": np.array(0)} if self.turn_based else {})

    def constant_values(self) -> dict[str, Any]:
        values: dict[str, Any] = {"num_agents": len(self.agents)}
        for name, value in self.constants.items():
            array = np.array(value, order="C")
            array.flags.writeable = False
            values[name] = value if hasattr(value, "_fields") else array if array.ndim else array.item()
        return values

    def _check_spaces(self) -> None:
        every = {} if self.state_space is None else {"state_space": self.state_space}
        for name in ("observation_spaces", "action_spaces"):
            found = getattr(self, name)
            if not isinstance(found, Mapping) or not found:
                raise UsageError(
                    f"{name} must be a dict with a space for each agent, found {describe(found)}."
                )
            every |= {f"{name}[{agent!r}]": space for agent, space in found.items()}
        if list(self.observation_spaces) != list(self.action_spaces):
            raise UsageError(
                "observation_spaces and action_spaces must name the same agents in the same order, found "
                f"{list(self.observation_spaces)} and {list(self.action_spaces)}."
            )
        for name, space in every.items():
            if not (leaves := leaf_spaces(space)) or not all(isinstance(x, LEAF_SPACES) for x in leaves):
                raise UsageError(
                    f"{name} must be a Box, Discrete, MultiDiscrete or MultiBinary, or a Dict or Tuple of "
                    f"them, found {describe(space)}. A set of entities is an EntityTable here."
                )

    def _check_functions(self) -> None:
        if (self.state is None) != (self.state_space is None):
            raise UsageError("state and state_space go together. Give both, or neither.")
        for name, parameters in _PARAMETERS.items():
            given = getattr(self, name)
            if given is None and name in ("mask", "state"):
                continue
            expected = f"{name} must be a plain function {name}({', '.join(parameters)})"
            if not isfunction(function := getattr(given, "py_func", given)):
                raise UsageError(f"{expected}, found {describe(given)}.")
            try:
                signature(function).bind(*parameters)
            except TypeError:
                raise UsageError(f"{expected}, found {function.__name__}{signature(function)}.") from None

    def _check_fields(self) -> None:
        for group in ("arrays", "constants", "scratch"):
            fields = getattr(self, group)
            if not isinstance(fields, Mapping):
                raise UsageError(f"{group} must be a dict of names and values, found {describe(fields)}.")
            for name, value in fields.items():
                _check_field(group, name, value)
        if twice := [
            name for name, n in Counter([*self.arrays, *self.constants, *self.scratch]).items() if n > 1
        ]:
            raise UsageError(f"{twice[0]!r} is in more than one of arrays, constants and scratch.")
        if isinstance(self.infos, str) or not isinstance(self.infos, Sequence):
            raise UsageError(f"infos must be a list of names of arrays, found {describe(self.infos)}.")
        for name in self.infos:
            if name not in self.arrays:
                raise UsageError(f"In infos: {unknown_name('array', name, self.arrays)}")
            if (shape := np.shape(self.arrays[name])) not in ((), (len(self.agents),)):
                raise UsageError(
                    f"The info {name!r} must be one number, or one for each of the {len(self.agents)} "
                    f"agents, found shape {shape}."
                )


def _check_field(group: str, name: Any, value: Any) -> None:
    if not isinstance(name, str) or not name.isidentifier() or keyword.iskeyword(name):
        raise UsageError(f"The names in {group} become attributes of the world, which {name!r} cannot be.")
    if name in _BUILT_IN:
        raise UsageError(f"The name {name!r} in {group} is taken. {_BUILT_IN[name]}")
    try:
        array = np.asarray(value)
    except ValueError:  # Its rows differ in length.
        array = np.asarray(None)
    if array.dtype.kind not in "biufc" or (group == "scratch" and not array.ndim):
        expected = "an array of numbers" if group == "scratch" else "a number or an array of numbers"
        raise UsageError(f"{group}[{name!r}] must be {expected}, found {describe(value)}.")
