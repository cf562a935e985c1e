"""The modules that the settings `model`, `critic`, `mixer` and `encoder` name, and their own settings."""

from collections.abc import Mapping
from functools import cache
from pkgutil import resolve_name
from typing import Any, TypeVar

from pydantic import create_model

from marl_runtime.errors import UsageError, unknown_name
from marl_runtime.networks.settings import NetworkSettings, Settings, part_name
from marl_runtime.references.loading import load_reference

SettingsT = TypeVar("SettingsT", bound=Settings)

_MODELS = {
    "mlp": "",
    "mean_messages": "marl_runtime.networks.team_models.mean_messages:MeanMessages",
    "attention": "marl_runtime.networks.team_models.attention:Attention",
    "transformer": "marl_runtime.networks.team_models.transformer:Transformer",
}
BUILT_IN = {
    "model": _MODELS,
    "critic": _MODELS,
    "mixer": {"monotonic": "marl_runtime.networks.mixers:MonotonicMixer"},
    "encoder": {
        "deep_sets": "marl_runtime.networks.set_encoders:DeepSets",
        "attention": "marl_runtime.networks.set_encoders:SetAttention",
    },
}


def is_built_in(kind: type) -> bool:
    return kind.__module__.partition(".")[0] == "marl_runtime"


def load_part(key: str, name: str) -> Any:
    """The class or function that `key = name` names. None stands for the built-in layers."""
    if ":" in name:
        return load_reference(name)
    if (key, name) == ("encoder", ""):
        return None
    if name not in BUILT_IN[key]:
        raise UsageError(f"{unknown_name(key, name, BUILT_IN[key])} Name one of your own as file.py:name.")
    return resolve_name(BUILT_IN[key][name]) if BUILT_IN[key][name] else None


def declared_settings(part: Any, name: str) -> type[Settings] | None:
    declared = getattr(part, "Settings", None)
    if declared is not None and not (isinstance(declared, type) and issubclass(declared, Settings)):
        raise UsageError(f"The Settings of {name} must be a subclass of marl_runtime.extend.Settings.")
    return declared


def with_parts(base: type[SettingsT], values: Mapping[str, Any]) -> type[SettingsT]:
    """`base`, with the settings of the parts that `values`, or else its own defaults, name."""
    fields = base.model_fields
    names = {key: part_name(str(values.get(key, fields[key].default))) for key in BUILT_IN if key in fields}
    declared = (declared_settings(load_part(key, name), name) for key, name in names.items())
    return _merged(base, *dict.fromkeys(each for each in declared if each and not issubclass(base, each)))


@cache
def _merged(base: Any, *parts: type[Settings]) -> Any:
    widest = [
        part for part in parts if not any(other is not part and issubclass(other, part) for other in parts)
    ]
    _require_one_meaning(base, widest)
    return create_model(base.__name__, __base__=(*widest, base), __module__=__name__) if parts else base


def _require_one_meaning(base: Any, parts: list[Any]) -> None:
    """An agent's settings are one table, so two classes that declare one name would share its value."""
    ours = {key for kind in base.__mro__ if is_built_in(kind) for key in getattr(kind, "model_fields", ())}
    declared: dict[str, Any] = {}
    for part in parts:
        for key, field in part.model_fields.items():
            if key in ours:
                raise UsageError(
                    f"{part.__qualname__} declares {key!r}, which is a built-in setting. Rename it."
                )
            other = declared.setdefault(key, part)
            if (other.model_fields[key].annotation, other.model_fields[key].default) != (
                field.annotation,
                field.default,
            ):
                raise UsageError(
                    f"{other.__qualname__} and {part.__qualname__} both declare {key!r}, in different ways, "
                    "but an agent has one value for it. Rename one."
                )


def network_settings(values: Mapping[str, Any]) -> NetworkSettings:
    """Those of `values` that shape a network. They are all that is saved with it."""
    kind = with_parts(NetworkSettings, values)
    return kind(**{key: value for key, value in values.items() if key in kind.model_fields})
