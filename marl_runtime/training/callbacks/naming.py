"""From the names in a config to callbacks, and from a callback object back to a name and options."""

import inspect
import logging
from collections.abc import Callable
from copy import deepcopy
from difflib import get_close_matches
from functools import partial
from pathlib import Path
from typing import Any

from marl_runtime.config.layers import RunSettings, anchored
from marl_runtime.envs.values import describe
from marl_runtime.errors import UsageError, unknown_name
from marl_runtime.references.loading import load_reference, short_name
from marl_runtime.references.objects import is_unnamed, lives_in_this_process, reference_to
from marl_runtime.training.callbacks.base import Callback
from marl_runtime.training.callbacks.wandb import WandB

BUILT_IN: dict[str, type[Callback]] = {"wandb": WandB}
_HOOKS = [name for name in vars(Callback) if name.startswith("on_")]
_RECORDABLE = (type(None), bool, int, float, str)
_WHAT_IS_TAKEN = (
    "A callback is a subclass of marl_runtime.Callback, an instance, or a function that returns one"
)


class LostCallback(UsageError):
    """The run was given an object that only the program which started it had."""


def check_callbacks(settings: RunSettings) -> list[Callable[[], Any]]:
    """Loads each callback's code and checks its options. Returns a function that builds each."""
    names = [short_name(reference) for reference in settings.callbacks]
    for name in settings.callback_options:
        if name not in names:
            error = unknown_name("callback", name, names)
            raise UsageError(f"In callback_options: {error} It must be named in `callbacks` too.")
    return [
        _builder(reference, settings.callback_options.get(short_name(reference), {}))
        for reference in settings.callbacks
    ]


def build_callbacks(settings: RunSettings) -> list[Callback]:
    callbacks = [build() for build in check_callbacks(settings)]
    for reference, callback in zip(settings.callbacks, callbacks, strict=True):
        if not isinstance(callback, Callback):
            raise UsageError(f"{_WHAT_IS_TAKEN}, but {_shown(reference)} gave {describe(callback)}.")
        _check_methods(type(callback))
    return callbacks


def with_options_only_for(config: dict[str, Any], callbacks: Any) -> dict[str, Any]:
    """A run's config, without the options of those callbacks that it is to lose."""
    kept = set(map(short_name, anchored({"callbacks": callbacks}, Path.cwd())["callbacks"]))
    options = config.get("callback_options", {})
    return config | {"callback_options": {name: each for name, each in options.items() if name in kept}}


def with_objects_named(settings: RunSettings) -> RunSettings:
    """The settings to record: an instance becomes its class and options, where those build it again."""
    references, options = list(settings.callbacks), dict(settings.callback_options)
    for index, reference in enumerate(references):
        if is_unnamed(reference) and isinstance(callback := load_reference(reference), Callback):
            named, arguments = reference_to(type(callback)), _recordable_arguments(callback)
            is_taken = short_name(named) in map(short_name, references)
            if arguments is not None and not is_unnamed(named) and not is_taken:
                references[index] = named
                options |= {short_name(named): arguments} if arguments else {}
    return settings.model_copy(update={"callbacks": references, "callback_options": options})


def _recordable_arguments(callback: Callback) -> dict[str, Any] | None:
    args, kwargs = callback._constructor_arguments
    signature = inspect.signature(type(callback).__init__)
    try:
        arguments = dict(zip(list(signature.parameters)[1 : len(args) + 1], args, strict=True)) | kwargs
        signature.bind(callback, **arguments)
    except (TypeError, ValueError):
        return None
    for name, value in arguments.items():
        now = getattr(callback, name, value)  # It may have been set anew since.
        if type(value) not in _RECORDABLE or type(now) not in _RECORDABLE or now != value:
            return None
    return arguments


def _builder(reference: str, options: dict[str, Any]) -> Callable[[], Any]:
    found = _load(reference)
    if isinstance(found, Callback):
        if options:
            raise UsageError(f"{_shown(reference)} is built already, so it takes no callback_options.")
        return lambda: found
    if not callable(found) or (isinstance(found, type) and not issubclass(found, Callback)):
        raise UsageError(f"{_WHAT_IS_TAKEN}, but {_shown(reference)} is {found!r}.")
    signature = inspect.signature(partial(found.__init__, None) if isinstance(found, type) else found)  # type: ignore[misc]
    try:
        signature.bind(**options)
    except TypeError as error:
        raise UsageError(
            f"Cannot build {_shown(reference)}, which takes {signature}: {error}. {_WHAT_IS_TAKEN}. Give "
            "its options as callback_options.NAME.OPTION=VALUE."
        ) from None
    return partial(found, **deepcopy(options))


def _load(reference: str) -> Any:
    if ":" not in reference:
        if reference not in BUILT_IN:
            raise UsageError(
                f"{unknown_name('callback', reference, BUILT_IN)} Name your own as file.py:Class."
            )
        return BUILT_IN[reference]
    try:
        return load_reference(reference)
    except UsageError:
        if not lives_in_this_process(reference):
            raise
        raise LostCallback(
            "This run was given a callback that no other program can import. Pass its callbacks again, as in "
            "resume(run, callbacks=[...]) or --set callbacks=file.py:Class, or go on without them: "
            "--set callbacks=[]."
        ) from None


def _shown(reference: str) -> str:
    return "an entry of `callbacks`" if is_unnamed(reference) else f"the callback {reference!r}"


def _check_methods(kind: type[Callback]) -> None:
    saves, loads = (getattr(kind, x) is not getattr(Callback, x) for x in ("state_dict", "load_state_dict"))
    if saves != loads:
        logging.getLogger("marl_runtime").warning(
            "%s needs both state_dict() and load_state_dict(state), or its state starts over on resume.",
            kind.__name__,
        )
    for name in dir(kind):
        if name.startswith("on_") and name not in _HOOKS and get_close_matches(name, _HOOKS, cutoff=0.65):
            logging.getLogger("marl_runtime").warning(
                "No run calls %s.%s. The hooks are %s.", kind.__name__, name, ", ".join(_HOOKS)
            )
