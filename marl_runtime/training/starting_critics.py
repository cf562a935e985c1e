"""`init_from`: a new learner takes the critics or the mixer of a saved one, where they fit."""

import logging
from collections.abc import Callable, Sequence
from itertools import repeat
from typing import Any

from marl_runtime.envs.trees import nest
from marl_runtime.envs.values import split
from marl_runtime.envs.wording import name_agents
from marl_runtime.errors import MarlError
from marl_runtime.learners.base import Learner
from marl_runtime.references.loading import short_name
from marl_runtime.training.saved_learners import SavedLearners

_NETWORKS, _SCALES = ("critic", "mixer"), ("scales",)
# With other values of these, weights of the same shapes would mean something else.
_SAME_MEANING = (
    "critic",
    "mixer",
    "attention_heads",
    "normalize_values",
    "normalize_rewards",
    "common_reward",
)
_NOT_TAKEN = ("adam", "memory")


class _Misfit(Exception):
    pass


def copy_critics(learners: Sequence[Learner], load: Callable[[str], SavedLearners]) -> None:
    """Those that do not fit start afresh, with a warning: the policies are of use without them."""
    for learner in learners:
        runs = {getattr(group.settings, "init_from", "") for group in learner.groups}
        if not any(runs) or not _parts(learner, _NETWORKS):
            continue
        try:
            if len(runs) > 1:
                raise _Misfit("These agents learn together, but do not all start from one run.")
            _take(learner, _counterpart(learner, load(max(runs)).learners))
        except (_Misfit, MarlError) as reason:
            logging.getLogger("marl_runtime").warning(
                "The %s of %s starts afresh, and only the policies come from %s. %s",
                "mixer" if "mixer" in learner.parts else "critic",
                name_agents(list(_settings(learner))),
                " and ".join(sorted(filter(None, runs))),
                reason,
            )


def _counterpart(learner: Learner, saved: Sequence[Learner]) -> Learner:
    own = _settings(learner)
    names = [settings.source_agent or str(agent) for agent, settings in own.items()]
    source = next((each for each in saved if list(_settings(each)) == names), None)
    if source is None or not _parts(source, _NETWORKS):
        raise _Misfit("That run has none for just these agents.")
    for here, there in zip(own.values(), _settings(source).values(), strict=True):
        for key in _SAME_MEANING:
            new, old = (getattr(settings, key, None) for settings in (here, there))
            if None not in (new, old) and short_name(str(new)) != short_name(str(old)):
                raise _Misfit(f"It has {key} = {new!r} here, and had {old!r} there.")
    if _inputs(learner) != _inputs(source):
        raise _Misfit("It reads other inputs than it did there.")
    return source


def _take(learner: Any, source: Any) -> None:
    """Nothing changes until all is known to fit. Values are in the units of the scaled rewards."""
    parts = _parts(learner, _NETWORKS + _SCALES)
    own, saved = (
        {k: x.state_dict() for k, x in _parts(each, _NETWORKS + _SCALES).items()}
        for each in (learner, source)
    )
    states = _merged(own, saved)
    if not learner.objective.scaler.take_statistics(source.objective.scaler):
        raise _Misfit("Its agents' rewards were scaled in other groups there.")
    for name, part in parts.items():
        part.load_state_dict(states[name])
    for target in getattr(learner, "targets", ()):
        target.soft_update(1.0)


def _merged(own: Any, saved: Any) -> Any:
    """The saved weights and statistics, with the new run's own optimiser and hidden state."""
    if isinstance(own, dict) and isinstance(saved, dict) and own.keys() == saved.keys():
        return {key: own[key] if key in _NOT_TAKEN else _merged(own[key], saved[key]) for key in own}
    if isinstance(own, dict) or getattr(own, "shape", None) != getattr(saved, "shape", None):
        raise _Misfit("Its layers differ from those there, in their kind, number or size.")
    return saved


def _parts(learner: Learner, kinds: tuple[str, ...]) -> dict[str, Any]:
    return {name: part for name, part in learner.parts.items() if name.partition(" ")[0] in kinds}


def _settings(learner: Learner) -> dict[Any, Any]:
    return {agent: group.settings for group in learner.groups for agent in group.agents}


def _inputs(learner: Any) -> tuple[bool, list[list[str]]]:
    """Whether the state is read, and the keys of all that is, in the order that the network has them."""
    reader = learner.reader
    spaces = [space for space, count in (*reader.sources, *reader.action_sources) for _ in range(count)]
    trees = (split(space, nest(space, repeat(None))) for space in spaces)
    return reader.reads_state, [[path for path, _, _ in tree] for tree in trees]
