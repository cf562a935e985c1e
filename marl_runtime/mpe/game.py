"""A particle scenario as a `Game`, whose engine is the physics."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from gymnasium import spaces

from marl_runtime.compiled import CompiledVectorEnv, Game
from marl_runtime.errors import UsageError
from marl_runtime.mpe import layout, physics
from marl_runtime.mpe.options import MOST_ENTITIES
from marl_runtime.mpe.picture import draw
from marl_runtime.mpe.scenario import Scenario
from marl_runtime.mpe.world import Observation

# The matching of formation and line needs the most: 3 integers and 5 floats an agent.
_SLOTS = 4 * MOST_ENTITIES


@dataclass(frozen=True, kw_only=True, eq=False)
class ParticleGame(Game):
    scenario: Scenario

    state_is_joined = fills_observations = has_engine = True

    def engine(
        self, arrays: dict[str, np.ndarray], actions: Any, start: int, stop: int
    ) -> Callable[[], None]:
        from marl_runtime.compiled.jit.linker import compile_entry

        scenario, numbers = self.scenario, actions.numbers
        arguments = (
            *(arrays[name] for name in ("pos", "vel", "message")),
            layout.body_table(scenario, actions.widths, len(arrays["pos"])),
            np.zeros(0, np.int64) if scenario.continuous_actions else numbers,
            numbers if scenario.continuous_actions else np.zeros(0, np.float32),
            bool(scenario.original_rules),
            np.zeros((len(scenario.entities), physics.TILE), np.complex128),
            start,
            stop,
        )
        return partial(compile_entry(physics.move, arguments), *arguments)

    def snapshot_name(self, array: str) -> str | None:
        return None if array == "individual_reward" else array

    def __reduce__(self) -> tuple[Any, ...]:
        return particle_game, (self.scenario, "scenario", self.stock_mpe)


def particle_game(scenario: Scenario, name: str, stock_mpe: bool) -> ParticleGame:
    """The lengths of the observations are found by a trial, in which the scenario observes into no room."""
    trial = _unmeasured(scenario, stock_mpe)
    env = CompiledVectorEnv(trial, 1, name)
    env.reset(seed=0)
    sizes = dict(
        zip(trial.agents, env.batch.arrays["individual_reward"][0].astype(int).tolist(), strict=True)
    )
    for agent, size in sizes.items():
        if not size:
            raise UsageError(f"{name}: observe gives agent {agent!r} no values.")
    return replace(trial, observation_spaces={agent: _unbounded(size) for agent, size in sizes.items()})


def _unmeasured(scenario: Scenario, stock_mpe: bool) -> ParticleGame:
    from marl_runtime.compiled.jit.linker import is_ours

    agents, entities = len(scenario.agents), len(scenario.entities)
    return ParticleGame(
        scenario=scenario,
        observation_spaces={agent.name: _unbounded(0) for agent in scenario.agents},
        action_spaces={agent.name: layout.action_space(scenario, agent) for agent in scenario.agents},
        arrays={
            "pos": np.zeros(entities, np.complex128),
            "vel": np.zeros(entities, np.complex128),
            "message": np.zeros((agents, scenario.words)),
            "memory": np.zeros(scenario.memory),
            "individual_reward": np.zeros(agents, np.float32),
        },
        constants={
            "size": np.array([entity.size for entity in scenario.entities], np.float64),
            "settings": np.array(scenario.settings, np.float64),
            "num_entities": entities,
            "sight": layout.sight_limits(scenario),
            "sums_rewards": bool(scenario.original_rules),
        },
        scratch={"slots": np.zeros(_SLOTS, np.int64), "scratch": np.zeros(2 * _SLOTS)},
        **_rules(scenario.reset, scenario.observe, scenario.reward),
        infos=["individual_reward"] if scenario.original_rules else [],
        max_steps=scenario.max_cycles,
        checked=not all(map(is_ours, (scenario.reset, scenario.observe, scenario.reward))),
        render=lambda world: draw(scenario, world.pos, world.message, world.memory),
        stock_mpe=stock_mpe,
    )


def _rules(own_reset: Any, own_observe: Any, reward: Any) -> dict[str, Any]:
    """A scenario's three functions, in the forms that a game's have."""
    from marl_runtime.compiled.jit.intrinsics import new_cursor

    def reset(world: Any) -> None:
        own_reset(world)

    def step(world: Any, actions: None, rewards: np.ndarray) -> Any:
        is_over = reward(world, rewards)
        if world.sums_rewards:
            total = 0.0
            for agent in range(len(rewards)):
                total += rewards[agent]
                world.individual_reward[agent] = rewards[agent]
            for agent in range(len(rewards)):
                rewards[agent] = total
        return is_over

    def observe(world: Any, agent: int, values: np.ndarray) -> None:
        out = Observation(values, new_cursor())
        own_observe(world, agent, out)
        if out.cursor[0] != len(values):
            if len(values):
                raise ValueError("observe must give an agent the same number of values every time.")
            # The trial borrows this array for the lengths: one more would cost every step.
            world.individual_reward[agent] = out.cursor[0]

    return {"reset": reset, "step": step, "observe": observe}


def _unbounded(size: int) -> spaces.Box:
    return spaces.Box(-np.inf, np.inf, (size,), np.float32)
