"""Agents and spaces in a few words, for tables and messages."""

from collections.abc import Sequence

from gymnasium import Space, spaces

from marl_runtime.envs.contract import AgentID
from marl_runtime.envs.entities import EntityTable, PaddedSequence


def name_agents(agents: Sequence[AgentID], most: int = 4) -> str:
    named, rest = ", ".join(map(str, agents[:most])), len(agents) - most
    return f"{named} and {rest} more" if rest > 0 else named


def name_stem(agent: AgentID) -> str:
    """The name without its number: "red" for "red_12"."""
    return str(agent).rstrip("0123456789_- ")


def brief_space(space: Space) -> str:
    """A space in one line: a Box's own text lists every bound."""
    if isinstance(space, PaddedSequence):
        return f"Sequence({brief_space(space.entity)}, up to {space.rows})"
    if isinstance(space, spaces.Box):
        limits = f"{space.low.min():g}, {space.high.max():g}, " if space.low.size else ""
        kind = "EntityTable" if isinstance(space, EntityTable) else "Box"
        return f"{kind}({limits}{space.shape}, {space.dtype})"
    if isinstance(space, spaces.Dict):
        return f"Dict({', '.join(f'{key}: {brief_space(inner)}' for key, inner in space.spaces.items())})"
    if isinstance(space, spaces.Tuple):
        return f"Tuple({', '.join(map(brief_space, space.spaces))})"
    return str(space)
