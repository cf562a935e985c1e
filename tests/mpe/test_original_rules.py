"""marlbenchmark's rules, against episodes recorded in its own MPE and figures worked out on paper."""

import json
from pathlib import Path

import numpy as np
import pytest
from gymnasium import spaces

from tests.mpe.twins import compiled

EPISODES = json.loads(Path(__file__).with_name("original_episodes.json").read_text())


def placed(env, points, memory=()):
    env.reset(seed=0)
    snapshot = env.snapshot()
    snapshot["pos"][0], snapshot["memory"][0] = points, memory
    env.restore(snapshot)
    return env


@pytest.mark.parametrize("continuous", [False, True])
@pytest.mark.parametrize("episode", EPISODES, ids=lambda episode: episode["scenario"])
def test_a_recorded_episode_is_replayed(episode, continuous):
    name = f"mpe_original/{episode['scenario']}"
    counts = {option: episode[option] for option in ("num_agents", "num_landmarks")}
    env = placed(
        compiled(name, continuous_actions=continuous, **counts),
        episode["agent_positions"] + episode["landmark_positions"],
        [goal for goal in episode["goals"] if goal is not None],
    )
    for number, recorded in enumerate(episode["steps"], 1):
        actions = dict(zip(env.possible_agents, recorded["actions"], strict=True))
        if continuous:
            actions = {
                agent: one_hot(action, env.single_action_space(agent)) for agent, action in actions.items()
            }
        step = env.step({agent: np.array([action]) for agent, action in actions.items()})
        for agent, obs, reward in zip(env.possible_agents, recorded["obs"], recorded["rewards"], strict=True):
            np.testing.assert_allclose(step.reached.obs[agent][0], obs, atol=1e-5, rtol=0)
            assert step.rewards[agent][0] == pytest.approx(reward, abs=1e-5)
            assert step.truncations[agent][0] == (number == 25)


def one_hot(action, space):
    vector = np.zeros(space.shape, np.float32)
    vector[np.add(action, (0, 5)) if isinstance(action, list) else action] = 1
    return vector


def test_individual_rewards_are_the_parts_of_the_sum():
    env = compiled("mpe_original/simple_spread", num_landmarks=1)
    # The first two run into each other; the third stands 0.5 from the landmark.
    placed(env, [[-0.14, 0.0], [0.14, 0.0], [3.0, 0.0], [3.5, 0.0]])
    snapshot = env.snapshot()
    snapshot["vel"][0, :2] = [[0.5, 0.0], [-0.5, 0.0]]
    env.restore(snapshot)
    step = env.step({agent: np.zeros(1, int) for agent in env.possible_agents})
    assert [step.infos[agent][0]["individual_reward"] for agent in step.infos] == [-2.5, -2.5, -1.5]
    assert [reward[0] for reward in step.rewards.values()] == [-6.5] * 3
    assert step.infos["agent_2"][:] == [{"individual_reward": -1.5}]


def test_reference_has_two_heads():
    env = compiled("mpe_original/simple_reference")
    assert env.single_action_space("agent_0") == spaces.MultiDiscrete([5, 10])


@pytest.mark.parametrize(
    ("stem", "extent"), [("simple_spread", 0.8), ("simple_reference", 0.8), ("simple_speaker_listener", 1.0)]
)
def test_start_extents(stem, extent):
    env = compiled(f"mpe_original/{stem}", 2000)
    env.reset(seed=0)
    extents = np.abs(env.snapshot()["pos"]).max(axis=(0, 2))
    np.testing.assert_allclose(extents, [1.0] * len(env.possible_agents) + [extent] * 3, rtol=0.005)
