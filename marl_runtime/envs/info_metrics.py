"""The numbers and flags in an episode's last infos, as one value for each name and episode."""

import math
from collections.abc import Iterator, Mapping
from contextlib import suppress
from numbers import Real
from typing import Any

import numpy as np

from marl_runtime.envs.contract import AgentID, EnvSpec, Infos, Step
from marl_runtime.envs.masks import MASK_KEY

InfoValues = dict[str, np.ndarray]
"""By name, a value for each of K episodes. It is NaN where no agent reported that name."""


class LastInfos:
    """An agent's last info is the one it ends with, unless the env gives it another on the last step."""

    def __init__(self, spec: EnvSpec, num_envs: int) -> None:
        self._agents, self._shape = spec.agents, (len(spec.agents), num_envs)
        self._open: dict[str, np.ndarray] = {}
        """By name, (N, E): what the agents that have ended reported in each open episode."""

    def add(self, step: Step) -> InfoValues:
        """The values of the episodes that `step` ended, in the order of their envs."""
        if step.current is step.reached and not np.count_nonzero(step.ended):
            return {}
        for row, agent in enumerate(self._agents):
            ends = step.ended | step.terminations[agent] | step.truncations[agent]
            self._note(step.infos, row, ends.nonzero()[0])
        return self._close(step.ended.nonzero()[0])

    def cut_off(self, step: Step) -> InfoValues:
        """The values of all open episodes, as if `step` had been their last."""
        envs = np.arange(self._shape[1])
        for row in range(len(self._agents)):
            self._note(step.infos, row, envs)
        return self._close(envs)

    def state_dict(self) -> dict[str, np.ndarray]:
        return self._open

    def load_state_dict(self, state: dict[str, np.ndarray]) -> None:
        self._open = {name: values.copy() for name, values in state.items()}

    def _note(self, infos: Infos, row: int, envs: np.ndarray) -> None:
        for name, values in _columns(infos, self._agents[row], envs).items() if len(envs) else ():
            if name not in self._open:
                self._open[name] = np.full(self._shape, np.nan)
            known = np.isfinite(values)
            self._open[name][row, envs[known]] = values[known]

    def _close(self, envs: np.ndarray) -> InfoValues:
        means = {}
        for name, table in list(self._open.items()) if len(envs) else ():
            values = table[:, envs]
            if (reporters := np.isfinite(values).sum(0)).any():
                means[name] = np.nansum(values, 0) / np.where(reporters, reporters, np.nan)
            table[:, envs] = np.nan
            if np.isnan(table).all():
                del self._open[name]
        return means


def info_means(values: InfoValues, prefix: str = "") -> dict[str, float]:
    """As metrics: for each name, the mean over the episodes that have it."""
    known = {name: each[np.isfinite(each)] for name, each in sorted(values.items())}
    return {f"{prefix}info/{name}": float(each.mean()) for name, each in known.items() if len(each)}


def _columns(infos: Infos, agent: AgentID, envs: np.ndarray) -> InfoValues:
    if hasattr(infos, "columns"):  # Compiled envs need not build a dict for each env.
        return {name: values[envs] for name, values in infos.columns(agent).items()}
    by_env = infos.get(agent)
    columns: InfoValues = {}
    for index, env in enumerate(envs.tolist() if by_env else ()):
        for name, number in _numbers(by_env[env]):  # type: ignore[index]
            if name not in columns:
                columns[name] = np.full(len(envs), np.nan)
            columns[name][index] = number
    return columns


def _numbers(info: Any, prefix: str = "", depth: int = 8) -> Iterator[tuple[str, float]]:
    """A dict inside an info gives names such as `outer/inner`."""
    for key, value in info.items() if isinstance(info, Mapping) and depth else ():
        if key == MASK_KEY:
            continue
        if isinstance(value, Mapping):
            yield from _numbers(value, f"{prefix}{key}/", depth - 1)
        elif math.isfinite(number := as_float(value)):
            yield f"{prefix}{key}", number


def as_float(value: Any, otherwise: Any = math.nan) -> Any:
    """A number, a flag, or an array or tensor of one element, as a float."""
    with suppress(AttributeError, OverflowError, RuntimeError, TypeError, ValueError):
        number = value if isinstance(value, Real) else value.item()
        if isinstance(number, Real):
            return float(number)
    return otherwise
