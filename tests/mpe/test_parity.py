"""The compiled scenarios against mpe2 itself."""

from inspect import signature

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import ks_2samp

from marl_runtime.mpe import find_scenario
from tests.mpe.twins import STEMS, compiled, copy_world, memory_of, mpe2_module, random_actions

OPTIONS = {
    "N": st.integers(1, 6),
    "num_good": st.integers(1, 3),
    "num_adversaries": st.integers(1, 4),
    "num_obstacles": st.integers(0, 3),
    "num_food": st.integers(1, 3),
    "num_forests": st.integers(0, 3),
    "num_collectors": st.integers(1, 5),
    "num_deposits": st.integers(1, 6),
    "num_treasures": st.integers(1, 5),
    "local_ratio": st.floats(0, 1),
    "max_cycles": st.integers(1, 8),
    "terminate_on_success": st.booleans(),
    "num_agent_neighbors": st.none() | st.integers(1, 7),
    "num_landmark_neighbors": st.none() | st.integers(1, 7),
    "radius": st.none() | st.floats(0.1, 2),
    "knn_mode": st.sampled_from(["compact", "masked"]),
}


def options_of(stem):
    return signature(mpe2_module(stem).raw_env).parameters


def start_twins(stem, seed, **options):
    real, env = mpe2_module(stem).parallel_env(**options), compiled(f"mpe/{stem}", **options)
    real.reset(seed=seed)
    env.reset(seed=seed)
    return real, env


class Respawns:
    """Stands in for mpe2's generator, and hands it the treasures that the compiled env has just drawn."""

    def __init__(self, world, snapshot):
        gone = [len(world.agents) + at for at, treasure in enumerate(world.landmarks) if not treasure.alive]
        self.points, self.kinds = iter(snapshot["pos"][0, gone]), iter(snapshot["memory"][0, gone])

    def uniform(self, *bounds):
        return next(self.points) if bounds else 0.0

    def integers(self, *bounds):
        return next(self.kinds)


def step_both(stem, real, env, actions):
    """Step, and assert that all that the two return is the same."""
    step = env.step(actions)
    if stem == "collect_treasure":
        real.unwrapped.world._np_random = Respawns(real.unwrapped.world, env.snapshot())
    obs, rewards, terminations, truncations, _ = real.step({a: v[0].copy() for a, v in actions.items()})
    for agent in real.possible_agents:
        np.testing.assert_allclose(step.reached.obs[agent][0], obs[agent], atol=1e-5, rtol=0, strict=True)
        assert step.rewards[agent][0] == pytest.approx(rewards[agent], abs=1e-5)
        assert step.terminations[agent][0] == terminations[agent]
        assert step.truncations[agent][0] == truncations[agent]
    np.testing.assert_allclose(step.reached.state[0], real.state(), atol=1e-5, rtol=0, strict=True)
    assert step.ended[0] == (not real.agents)
    return step


def play_both(stem, seed, crowding, **options):
    steps = options.setdefault("max_cycles", 25)
    if stem == "collect_treasure":
        # The reset at the limit would hide the last step's respawns from `Respawns`.
        options["max_cycles"] += 1
    real, env = start_twins(stem, seed, **options)
    assert env.possible_agents == real.possible_agents
    assert env.spec.state_space == real.state_space
    for agent in real.possible_agents:
        assert env.single_observation_space(agent) == real.observation_space(agent)
        assert env.single_action_space(agent) == real.action_space(agent)
    world, rng = real.unwrapped.world, np.random.default_rng(seed)
    for entity in world.agents if stem == "simple_line" else world.entities:
        entity.state.p_pos *= crowding
    copy_world(stem, real, env)
    played = []
    while real.agents and len(played) < steps:
        played.append(step_both(stem, real, env, random_actions(env, rng)))
    return played


@pytest.mark.parametrize("continuous", [False, True])
@pytest.mark.parametrize("stem", STEMS)
def test_a_default_episode_matches(stem, continuous):
    assert len(play_both(stem, seed=0, crowding=1.0, continuous_actions=continuous)) == 25


@pytest.mark.parametrize("stem", STEMS)
@settings(max_examples=30, derandomize=True, deadline=None, database=None)
@given(data=st.data(), seed=st.integers(0, 999), crowding=st.sampled_from([0.1, 0.3, 1.0, 2.5]))
def test_drawn_options_match_in_crowded_and_sparse_worlds(stem, data, seed, crowding):
    drawn = {name: values for name, values in OPTIONS.items() if name in options_of(stem)}
    options = data.draw(st.fixed_dictionaries(drawn | {"continuous_actions": st.booleans()}))
    assert play_both(stem, seed, crowding, **options)


def test_treasures_are_picked_up_deposited_and_respawned_alike():
    steps = play_both("collect_treasure", seed=0, crowding=0.08, num_collectors=2, num_treasures=3)
    prizes = sum(round(step.rewards["deposit_0"][0] / 5) for step in steps)
    assert prizes > 2, "more prizes than pairs of hands, so something was deposited"


@pytest.mark.parametrize("max_cycles", [1, 5])
@pytest.mark.parametrize("stem", ["simple_spread", "simple_tag", "simple_formation", "simple_line"])
def test_success_terminates_even_on_the_last_step(stem, max_cycles):
    real, env = start_twins(stem, 0, terminate_on_success=True, max_cycles=max_cycles)
    world = real.unwrapped.world
    first = world.landmarks[0].state.p_pos
    places = {
        "simple_spread": lambda: [landmark.state.p_pos for landmark in world.landmarks],
        "simple_tag": lambda: np.array([[0.5, 0], [-0.5, 0], [0, 0.5], [0.05, 0.5]]),
        "simple_formation": lambda: first + np.array([[0, 0.5], [0.5, 0], [0, -0.5], [-0.5, 0]]),
        "simple_line": lambda: np.linspace(world.landmarks[1].state.p_pos, first, 4),
    }[stem]()
    for agent, place in zip(world.agents, places, strict=True):
        agent.state.p_pos = place + 0.005
    copy_world(stem, real, env)
    step = step_both(stem, real, env, {agent: np.zeros(1, int) for agent in real.agents})
    assert step.terminations["agent_0"][0] and not step.truncations["agent_0"][0]


@pytest.mark.parametrize("stem", STEMS)
def test_every_option_of_mpe2_is_known_and_has_its_default(stem):
    build = find_scenario(f"mpe/{stem}")
    explicit, implicit = build(**{name: option.default for name, option in options_of(stem).items()}), build()
    assert {**vars(explicit), "paint": None} == {**vars(implicit), "paint": None}


@pytest.mark.parametrize("stem", STEMS)
def test_first_observations_and_start_positions_have_mpe2s_distribution(stem):
    real, env = mpe2_module(stem).raw_env(), compiled(f"mpe/{stem}", 5000)
    real.reset(seed=0)
    expected = []
    for _ in range(600):
        real.reset()
        points = np.ravel([entity.state.p_pos for entity in real.world.entities])
        expected.append([*points, *memory_of(stem, real.world), *real.state()])
    env.reset(seed=0)
    snapshot = env.snapshot()
    found = np.hstack([snapshot["pos"].reshape(5000, -1), snapshot["memory"], snapshot["state"]])
    p_values = ks_2samp(found, np.array(expected), method="asymp").pvalue
    assert p_values.min() > 0.001 / len(p_values)
    # Ten percent on a bound is beyond that test at this sample size, so the extents are compared too.
    columns = snapshot["pos"][0].size
    extents = [np.abs(np.array(sample)[:, :columns]).max(axis=0) for sample in (found, expected)]
    np.testing.assert_allclose(*extents, rtol=0.03)
