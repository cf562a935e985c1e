"""Finding out what an env looks like, on a copy that is used for nothing else."""

import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import chain, islice
from typing import Any

import numpy as np
from gymnasium import Space, spaces

from marl_runtime.envs.adapters import Adapter, StepResult, adapt, plain_action, quirks
from marl_runtime.envs.adapters.aec import AECAdapter
from marl_runtime.envs.adapters.older_code import current_space
from marl_runtime.envs.contract import AgentID, EnvSpec
from marl_runtime.envs.entities import TooManyEntities, has_sets, leaf_array, refusal
from marl_runtime.envs.faults import ENV_FAILURES, env_failure
from marl_runtime.envs.masks import (
    MASK_KEY,
    check_mask,
    declared_part,
    find_mask,
    mask_parts,
    read_action_mask,
)
from marl_runtime.envs.sampling import random_actions
from marl_runtime.envs.trees import leaf_spaces, map_tree
from marl_runtime.envs.values import idle_value, layout, split
from marl_runtime.envs.vector.streams import SlotStreams, callers_streams_kept
from marl_runtime.envs.vector.writer import needs_state
from marl_runtime.errors import UsageError

MOST_AGENTS = 100_000
# An env with a state is played to the end of one episode, within these bounds.
_MOST_PROBE_STEPS = 1000
_MOST_PROBE_BYTES = 30_000_000
_MOVES_WATCHED = 50
_TIMING_SECONDS = 0.03


@contextmanager
def probing(name: str, doing: str) -> Iterator[None]:
    """Run an env's code on fixed streams, naming the scenario in any error."""
    with callers_streams_kept(), SlotStreams(0):
        try:
            yield
        except ENV_FAILURES as error:
            raise env_failure(name, doing, error) from error


def probe(env: Any, name: str) -> EnvSpec:
    """Describe `env`. The same env always gets the same answer."""
    with probing(name, "reading its agents and spaces"):
        adapter = adapt(env)
        observation_spaces, action_spaces = declared_spaces(adapter)
    with probing(name, "reset()"):
        if isinstance(adapter, AECAdapter):
            adapter.observed_off_turn = _can_be_observed_off_turn(adapter, action_spaces)
        first = adapter.reset(0, None)
        state = _StateWatch(adapter, observation_spaces)
        state.watch(first)
        masked = _masked_agents(first, action_spaces)
        limit = max(
            5, min(_MOST_PROBE_STEPS, _MOST_PROBE_BYTES // (1 + _bytes(observation_spaces, state.space)))
        )
        # Without a state one idle step is enough, to see masks that `reset` leaves out.
        steps = _play(adapter, first, action_spaces, idle=state.space is None)
        for outcome in islice(steps, 1 if state.space is None else limit):
            masked |= _masked_agents(outcome, action_spaces)
            state.watch(outcome)
            if state.space is None:
                break
        common_reward = adapter.common_reward
    declared = {
        a
        for a, space in observation_spaces.items()
        if isinstance(space, spaces.Dict) and MASK_KEY in space.spaces
    }
    # A mask that no space declares may come to any agent, such as one that has not joined yet.
    masked = set(action_spaces) if masked - declared else declared
    return EnvSpec(
        name=name,
        agents=tuple(action_spaces),
        observation_spaces=observation_spaces,
        action_spaces=action_spaces,
        state_space=state.space,
        state_is_joined=state.space is not None and state.is_joined,
        masked_agents=frozenset(agent for agent in masked if mask_parts(action_spaces[agent])),
        turn_based=adapter.turn_based,
        max_steps=adapter.time_limit,
        state_fault=state.fault,
        common_reward=common_reward,
        observed_off_turn=adapter.observed_off_turn,
        stock_mpe=quirks.is_stock_mpe(adapter.env),
    )


def step_seconds(env: Any, spec: EnvSpec) -> float:
    """Roughly what one step of `env` costs."""
    with probing(spec.name, "reset()"):
        adapter = adapt(env)
        steps = _play(adapter, adapter.reset(0, None), spec.action_spaces, idle=True)
        times = [time.perf_counter()]
        for _ in steps:
            times.append(time.perf_counter())
            if times[-1] - times[0] > _TIMING_SECONDS:
                break
    return float(np.median(np.diff(times))) if len(times) > 1 else 0.0


def discard(env: Any) -> None:
    """Close a probed env. If `close` is broken, the real copies report that."""
    with callers_streams_kept(), SlotStreams(0), suppress(*ENV_FAILURES):
        quirks.close(env)


def declared_spaces(adapter: Adapter) -> tuple[dict[AgentID, Space], dict[AgentID, Space]]:
    """Observation and action spaces by agent. Refuses what has no fixed layout."""
    agents = adapter.possible_agents
    if not agents:
        raise UsageError("the env has no possible_agents. List in it every agent that can ever appear.")
    if len(agents) > MOST_AGENTS:
        raise UsageError(f"the env has {len(agents):,} possible_agents, and the limit is {MOST_AGENTS:,}.")
    if twice := [name for name, count in Counter(map(str, agents)).items() if count > 1]:
        raise UsageError(f"possible_agents lists {twice[0]!r} more than once.")
    pairs = {agent: _stored_spaces(adapter, agent) for agent in agents}
    for agent, pair in pairs.items():
        for kind, space in zip(("observation", "action"), pair, strict=True):
            if reason := refusal(space, is_action=kind == "action"):
                raise UsageError(f"the {kind} space of agent {agent!r} {reason}.")
    return {a: pair[0] for a, pair in pairs.items()}, {a: pair[1] for a, pair in pairs.items()}


def _stored_spaces(adapter: Adapter, agent: AgentID) -> tuple[Space, Space]:
    observed, actions = adapter.spaces_of(agent)
    return adapter.stored(observed), actions


def check_same_spaces(spec: EnvSpec, adapter: Adapter) -> None:
    if (agents := tuple(adapter.possible_agents)) != spec.agents:
        raise UsageError(
            f"every copy needs the same possible_agents: expected {spec.agents}, found {agents}."
        )
    compared: dict[tuple[int, int], Space] = {}  # It keeps each space alive, so that its id stays its own.
    for agent in spec.agents:
        expected = spec.observation_spaces[agent], spec.action_spaces[agent]
        for wanted, found in zip(expected, _stored_spaces(adapter, agent), strict=True):
            if (id(wanted), id(found)) not in compared and not _same_space(wanted, found):
                raise UsageError(
                    f"every copy needs the same spaces: agent {agent!r} has {found}, not {wanted}."
                )
            compared[id(wanted), id(found)] = found


def _same_space(first: Space, second: Space) -> bool:
    if isinstance(first, spaces.Box) and isinstance(second, spaces.Box):
        # Box's own comparison goes through `allclose`, which takes milliseconds on an image.
        same_bounds = np.array_equal(first.low, second.low) and np.array_equal(first.high, second.high)
        return first.dtype == second.dtype and same_bounds
    return bool(first == second)


class _StateWatch:
    """Whether `state()` has worked at every moment shown to it, and was only the joined observations."""

    def __init__(self, adapter: Adapter, observation_spaces: dict[AgentID, Space]) -> None:
        self._env, self._agents = adapter, observation_spaces
        self.space: Space | None = adapter.stored(current_space(getattr(adapter.env, "state_space", None)))
        self.fault: str | None = None
        if self.space is None and adapter.has_state:
            try:
                shape = np.shape(self._env.state())
                self.space = spaces.Box(-np.inf, np.inf, shape, np.float32) if shape and all(shape) else None
            except ENV_FAILURES as error:
                self.fault = f"{type(error).__name__}: {error}"
        if not isinstance(self.space, Space):
            self.space = None
        elif reason := refusal(self.space):
            self.space, self.fault = None, f"state_space {reason}"
        every = self.space, *observation_spaces.values()
        self.is_joined = all(isinstance(space, spaces.Box) and not has_sets(space) for space in every)

    def watch(self, outcome: StepResult) -> None:
        if self.space is None:
            return
        try:
            state = self._env.state()
            for _, leaf, value in split(self.space, state):
                # Too long a set is an error once the env is played, and no reason to do without the state.
                with suppress(TooManyEntities):
                    leaf_array(leaf, value)
        except ENV_FAILURES as error:
            if needs_state(outcome):
                self.space, self.fault = None, f"{type(error).__name__}: {error}"
            return
        self.is_joined = self.is_joined and self._is_joined(state, outcome)

    def _is_joined(self, state: Any, outcome: StepResult) -> bool:
        # Once an agent ends early, the frame to act on has zeros where the state may still have numbers.
        ended = len({*outcome.terminated, *outcome.truncated})
        if len(outcome.present) < len(self._agents) or 0 < ended < len(self._agents):
            return False
        seen = (declared_part(space, outcome.obs.get(agent, ())) for agent, space in self._agents.items())
        return np.array_equal(state, np.concatenate([np.ravel(obs) for obs in seen]))


def _play(adapter: Adapter, outcome: StepResult, action_spaces: Any, idle: bool) -> Iterator[StepResult]:
    """The rest of the episode under legal actions. A failure only ends it: real steps will report that."""
    rng = np.random.default_rng(0)
    resting = {agent: idle_value(space) for agent, space in action_spaces.items()}
    while adapter.live:
        try:
            actions = {}
            for agent in adapter.movers:
                space, action = action_spaces[agent], resting[agent]
                mask = read_action_mask(space, outcome.obs[agent], outcome.infos.get(agent))
                if mask is not None or not idle:
                    batch = random_actions(space, 1, rng, None if mask is None else mask[None])
                    action = map_tree(lambda rows: rows[0], batch)
                actions[agent] = map_tree(lambda leaf: plain_action(leaf.copy()), action)
            outcome = adapter.step(actions)
        except ENV_FAILURES:
            return
        yield outcome


def _can_be_observed_off_turn(adapter: AECAdapter, action_spaces: dict[AgentID, Space]) -> bool:
    adapter.observed_off_turn = False
    first = adapter.reset(0, None)
    moves = chain([first], islice(_play(adapter, first, action_spaces, idle=False), _MOVES_WATCHED))
    return all(adapter.looking_is_harmless() for _ in moves if adapter.live)


def _masked_agents(outcome: StepResult, action_spaces: dict[AgentID, Space]) -> set[AgentID]:
    masks = {agent: find_mask(outcome.obs.get(agent), outcome.infos.get(agent)) for agent in outcome.present}
    masked = {agent for agent, mask in masks.items() if mask is not None and agent in action_spaces}
    for agent in masked:
        if not mask_parts(action_spaces[agent]):
            check_mask(agent, masks[agent], action_spaces[agent])  # Nothing will look at it later.
    return masked


def _bytes(observation_spaces: dict[AgentID, Space], state_space: Space | None) -> int:
    every = [*observation_spaces.values(), *([] if state_space is None else [state_space])]
    layouts = (layout(leaf) for space in every for leaf in leaf_spaces(space))
    return sum(int(np.prod(shape)) * dtype.itemsize for shape, dtype in layouts)
