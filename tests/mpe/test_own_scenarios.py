"""Scenarios that users write."""

from dataclasses import replace
from pathlib import Path

import numba
import numpy as np
import pytest
from gymnasium import spaces
from pettingzoo.test import parallel_api_test

from marl_runtime import mpe
from marl_runtime.errors import EnvError, UsageError
from marl_runtime.factory import make_vec_env
from marl_runtime.mpe import Agent, CompiledEnv, Landmark, Scenario, parallel_env, put

ESCORT = f"{Path(__file__).parents[2] / 'scenarios' / 'compiled_escort.py'}:make"
WELL, STRAY_INDEX, GROWING_OBSERVATION = range(3)


def reset(world):
    world.pos[1] = 0.09


@numba.njit
def doubled(value):
    return 2 * value


def observe(world, agent, out):
    mpe.put_vector(out, world.vel[1])
    mpe.put_all(out, np.array([doubled(world.steps), 7]))
    if world.settings[0] == GROWING_OBSERVATION and world.steps:
        put(out, 1.0)


def reward(world, rewards):
    rewards[0] += 1
    if world.settings[0] == STRAY_INDEX and world.steps == 2:
        rewards[1] = 1


BALL = Scenario(
    agents=[Agent("player", collide=True)],
    landmarks=[Landmark(collide=True, movable=True, mass=2.0)],
    reset=reset,
    observe=observe,
    reward=reward,
    settings=[WELL],
)
STAY = {"player": np.zeros(1, int)}


def started(scenario):
    env = CompiledEnv(scenario, name="ball")
    env.reset(seed=0)
    return env


def test_a_movable_landmark_is_pushed():
    step = started(BALL).step(STAY)
    # An overlap of 0.01 is a force of 1, which in 0.1 s gives a mass of 2 a speed of 0.05.
    np.testing.assert_allclose(step.current.obs["player"], [[0.05, 0, 2, 7]], atol=1e-6)
    assert step.rewards["player"][0] == 1


def test_an_index_out_of_range_is_an_error_and_a_reset_recovers():
    env = started(replace(BALL, settings=[STRAY_INDEX]))
    env.step(STAY)
    with pytest.raises(EnvError, match=r"ball.*IndexError"):
        env.step(STAY)
    env.reset()
    assert env.step(STAY).rewards["player"][0] == 1


def test_an_observation_that_changes_length_is_an_error():
    with pytest.raises(EnvError, match="same number of values"):
        started(replace(BALL, settings=[GROWING_OBSERVATION])).step(STAY)


def draws_from_numpy(world):
    world.pos[0] = np.random.rand()


def misspells(world):
    world.position[0] = 0


def resizes(world):
    world.size[0] = 1.0


def recurses(world):
    recurses(world)


def takes_nothing():
    pass


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (draws_from_numpy, "draws_from_numpy uses random numbers that the env's seed does not control"),
        (misspells, "position"),
        (resizes, "readonly"),
        (recurses, "recurses calls itself"),
        (takes_nothing, "too many positional arguments"),
    ],
)
def test_a_function_that_cannot_be_compiled_is_explained(function, message):
    with pytest.raises(UsageError, match=f"(?s)ball: the scenario cannot be compiled.*{message}"):
        started(replace(BALL, reset=function))


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: replace(BALL, agents=[]), "number of agents"),
        (lambda: replace(BALL, agents=[Agent("a"), Agent("a")]), "Two agents are named 'a'"),
        (lambda: replace(BALL, agents=["a"]), "agents must be a list of Agent"),
        (lambda: replace(BALL, agents=[Agent("a", speaks=True)]), "words must be a whole number from 1"),
        (lambda: replace(BALL, settings=["high"]), "settings must be a number"),
        (lambda: replace(BALL, settings={"cost": 1.0}), "settings must be a number"),
        (lambda: replace(BALL, reward=None), "reward must be a function"),
        (lambda: Agent("a", movable=False), "neither moves nor speaks"),
        (lambda: Landmark(mass=0), "mass must be above 0"),
        (lambda: Landmark(color=(255, 0, 0)), "color must be a number from 0 to 1"),
        (lambda: parallel_env(BALL, max_cycle=3), "Did you mean 'max_cycles'"),
    ],
)
def test_a_bad_description_is_refused(build, message):
    with pytest.raises(UsageError, match=message):
        build()


def test_an_own_scenario_is_a_parallel_env():
    env = parallel_env(BALL, continuous_actions=True, max_cycles=3)
    assert env.action_space("player") == spaces.Box(0, 1, (5,))
    parallel_api_test(env, num_cycles=10)


def test_the_example_loads_by_its_path_and_follows_its_rules():
    env = make_vec_env(ESCORT, 2, env_kwargs={"num_rocks": 1, "crash_cost": 3.0})
    assert env.spec.compiled
    assert env.spec.action_spaces == {"drone": spaces.Discrete(20), "truck": spaces.Discrete(5)}
    env.reset(seed=0)
    # Drone, truck, site, rock: the first truck is against the rock, and the second is at the site.
    points = [[[1, 1], [0, 0], [0.3, 0.4], [-0.2, 0]], [[1, 1], [0, 0], [0.1, 0], [-1, 0]]]
    env.restore(env.snapshot() | {"pos": np.array(points)})
    step = env.step({"drone": np.array([10, 0]), "truck": np.array([0, 0])})
    np.testing.assert_allclose([step.rewards["drone"], step.rewards["truck"]], [[-0.5, -0.1], [-3.5, -0.1]])
    np.testing.assert_allclose(step.reached.obs["drone"][0], [0, 0, 1, 1, 0.3, 0.4])
    np.testing.assert_allclose(step.reached.obs["truck"][0], [0.1, 0, 1, 1, 0, 0, 1, 0, -0.2, 0], atol=1e-6)
    assert step.terminations["truck"].tolist() == [False, True]
