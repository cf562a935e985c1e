"""Env steps a second on plain Python envs: both back ends beside a bare loop, SuperSuit and Gymnasium.

    python benchmarks/workers.py [spread trivial image battle] [--workers 2] [--seconds 0.5] [--rounds 5]

Every contender plays the same actions, drawn beforehand, and resets envs that end. They take turns, and
each figure is the median over the rounds. SuperSuit comes with the `benchmark` extra; battle needs magent2.
"""

import argparse
import statistics
import time
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from importlib import import_module
from importlib.util import find_spec

import gymnasium
import numpy as np
from gymnasium import spaces
from pettingzoo import ParallelEnv

from marl_runtime import make_vec_env

Factory = Callable[[], ParallelEnv]
Stepper = Callable[[], object]


class Still(ParallelEnv):
    """Two agents that do no work, so that all of the time is the vector env's."""

    def __init__(self, shape: tuple[int, ...], dtype: type) -> None:
        self.possible_agents, self.metadata, self.render_mode = ["a", "b"], {}, None
        self._spaces = spaces.Box(0, 1, shape, dtype), spaces.Discrete(2)
        self._obs = dict.fromkeys(self.possible_agents, np.ones(shape, dtype))

    def observation_space(self, agent: str) -> spaces.Space:
        return self._spaces[0]

    def action_space(self, agent: str) -> spaces.Space:
        return self._spaces[1]

    def reset(self, seed: int | None = None, options: dict | None = None) -> tuple:
        self.agents, self._steps = list(self.possible_agents), 0
        return self._obs, {"a": {}, "b": {}}

    def step(self, actions: dict) -> tuple:
        self._steps += 1
        over = self._steps == 100
        self.agents = [] if over else self.agents
        return (
            self._obs,
            {"a": 0, "b": 0},
            {"a": False, "b": False},
            {"a": over, "b": over},
            {"a": {}, "b": {}},
        )


class TeamAsOne(gymnasium.Env):
    """The least that lets Gymnasium's AsyncVectorEnv step a Parallel env of like agents that never die."""

    def __init__(self, factory: Factory) -> None:
        self._env = env = factory()
        batch = partial(gymnasium.vector.utils.batch_space, n=len(env.possible_agents))
        self.observation_space = batch(env.observation_space(env.possible_agents[0]))
        self.action_space = batch(env.action_space(env.possible_agents[0]))

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple:
        return np.stack(list(self._env.reset(seed=seed)[0].values())), {}

    def step(self, action: np.ndarray) -> tuple:
        obs, rewards, *_ = self._env.step(dict(zip(self._env.agents, action.tolist(), strict=True)))
        return np.stack(list(obs.values())), sum(rewards.values()), False, not self._env.agents, {}


def library_env(module: str, **options: object) -> ParallelEnv:
    return import_module(module).parallel_env(**options)


def bare_loop(factory: Factory, actions: np.ndarray, stack: ExitStack) -> Stepper:
    envs = [factory() for _ in actions]
    moves = [dict(zip(envs[0].possible_agents, row, strict=True)) for row in actions.tolist()]
    for env in envs:
        env.reset(seed=0)

    def step() -> None:
        for env, move in zip(envs, moves, strict=True):
            env.step(move)
            if not env.agents:
                env.reset()

    return step


def ours(factory: Factory, actions: np.ndarray, stack: ExitStack, workers: int) -> Stepper:
    env = stack.enter_context(make_vec_env(factory, len(actions), workers=workers))
    env.reset(seed=0)
    return partial(env.step, dict(zip(env.possible_agents, actions.T, strict=True)))


def supersuit(factory: Factory, actions: np.ndarray, stack: ExitStack, workers: int) -> Stepper:
    library = import_module("supersuit")
    env = library.concat_vec_envs_v1(library.pettingzoo_env_to_vec_env_v1(factory()), len(actions), workers)
    stack.callback(env.close)
    env.reset(seed=0)
    return partial(env.step, actions.ravel())


def async_vector_env(factory: Factory, actions: np.ndarray, stack: ExitStack) -> Stepper:
    env = gymnasium.vector.AsyncVectorEnv(
        [partial(TeamAsOne, factory)] * len(actions), autoreset_mode="SameStep"
    )
    stack.callback(env.close)
    env.reset(seed=0)
    return partial(env.step, actions)


def calls_per_second(step: Stepper, seconds: float) -> float:
    start, calls = time.perf_counter(), 0
    while (elapsed := time.perf_counter() - start) < seconds:
        step()
        calls += 1
    return calls / elapsed


def compare(
    title: str, factory: Factory, num_envs: int, with_peers: bool, options: argparse.Namespace
) -> None:
    sample, workers = factory(), options.workers
    agents = sample.possible_agents
    actions = np.random.default_rng(0).integers(
        sample.action_space(agents[0]).n, size=(num_envs, len(agents))
    )
    contenders: dict[str, Callable[..., Stepper]] = {"bare loop": bare_loop}
    if with_peers:
        contenders[f"AsyncVectorEnv, {num_envs} processes"] = async_vector_env
    if with_peers and find_spec("supersuit"):
        contenders[f"SuperSuit, {workers} processes"] = partial(supersuit, workers=workers)
    contenders |= {
        "in process": partial(ours, workers=0),
        f"{workers} workers": partial(ours, workers=workers),
    }
    with ExitStack() as stack:
        steppers = {name: start(factory, actions, stack) for name, start in contenders.items()}
        rounds = [
            {name: num_envs * calls_per_second(step, options.seconds) for name, step in steppers.items()}
            for _ in range(options.rounds)
        ]
    print(f"{title}: {len(agents)} agents, {num_envs} envs")
    for name in steppers:
        rate = statistics.median(rates[name] for rates in rounds)
        ratio = statistics.median(rates[name] / rates["bare loop"] for rates in rounds)
        print(f"  {name:30} {rate:11,.0f} steps/s {ratio:6.2f}x {1e6 / rate / len(agents):8.2f} us an agent")


def main() -> None:
    battle = partial(library_env, "magent2.environments.battle_v4")
    suites = {
        "spread": [(partial(library_env, "mpe2.simple_spread_v4"), 32, True)],
        "trivial": [(partial(Still, (4,), np.float32), 32, True)],
        "image": [(partial(Still, (84, 84, 3), np.uint8), 32, True)],
        "battle": [(partial(battle, map_size=size), 8, False) for size in (23, 45, 90)],
    }
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("suites", nargs="*", default=list(suites), metavar="SUITE", help=", ".join(suites))
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--seconds", type=float, default=0.5, help="for each contender in each round")
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    if unknown := set(options.suites) - set(suites):
        parser.error(f"unknown suite {unknown.pop()!r}; choose from {', '.join(suites)}")
    for title in options.suites:
        for factory, num_envs, with_peers in suites[title]:
            compare(title, factory, num_envs, with_peers, options)


if __name__ == "__main__":
    main()
