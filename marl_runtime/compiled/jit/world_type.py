"""The `world` of a game's functions, as Numba sees it.

A named tuple would not do: `world.score += 1` must write to the env's array of scores.
"""

import hashlib
from typing import Any

from numba.core import errors, types
from numba.core.typing.templates import AttributeTemplate, infer_getattr
from numba.extending import lower_getattr_generic, lower_setattr_generic, models, register_model

from marl_runtime.errors import unknown_name

_NEEDS_OPTION = {"alive": "deaths", "turn": "turn_based"}


class WorldType(types.Type):
    """Each field is an array with no owner, a pointer to a number that may change, or a constant."""

    def __init__(self, fields: tuple[tuple[str, Any], ...]) -> None:
        self.fields = dict(fields)
        # The cache tells types apart by their names, and error messages print them.
        super().__init__(f"world_{hashlib.sha256(repr(fields).encode()).hexdigest()[:12]}")

    def member(self, builder: Any, world: Any, name: str) -> Any:
        return builder.extract_value(world, list(self.fields).index(name))


@register_model(WorldType)
class _WorldModel(models.StructModel):
    def __init__(self, manager: Any, kind: WorldType) -> None:
        super().__init__(manager, kind, list(kind.fields.items()))


@infer_getattr
class _WorldAttributes(AttributeTemplate):
    key = WorldType

    def generic_resolve(self, world: WorldType, name: str) -> Any:  # type: ignore[override]
        if name not in world.fields:
            if name in _NEEDS_OPTION:
                raise errors.TypingError(f"world.{name} needs Game({_NEEDS_OPTION[name]}=True).")
            raise errors.TypingError(str(unknown_name("field of the world", name, world.fields)))
        kind = world.fields[name]
        return kind.dtype if isinstance(kind, types.CPointer) else kind


@lower_getattr_generic(WorldType)
def _read(context: Any, builder: Any, world: WorldType, value: Any, name: str) -> Any:
    kind, member = world.fields[name], world.member(builder, value, name)
    return context.unpack_value(builder, kind.dtype, member) if isinstance(kind, types.CPointer) else member


@lower_setattr_generic(WorldType)
def _write(context: Any, builder: Any, signature: Any, arguments: Any, name: str) -> None:
    world = signature.args[0]
    kind = world.fields[name]
    if isinstance(kind, types.Array) and kind.mutable:
        raise errors.TypingError(f"world.{name} is an array. Write into it, as in world.{name}[:] = values.")
    if not isinstance(kind, types.CPointer):
        raise errors.TypingError(f"world.{name} is a constant. What changes belongs in the game's arrays.")
    context.pack_value(builder, kind.dtype, arguments[1], world.member(builder, arguments[0], name))
