"""Each wrapper, against numbers on paper or against Gymnasium's own."""

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

from marl_runtime.envs import wrappers
from marl_runtime.errors import EnvError, UsageError
from tests.envs.playing import column, exact, idle_steps, zeros
from tests.envs.toys import Clock, clock, nested

BOX = spaces.Box(-1, 1, (2,))
DICT = spaces.Dict({"x": spaces.Box(-1, 1, (1,)), "y": spaces.Box(-1, 1, (1,))})


def halve_in_place(batch):
    batch *= 0.5
    return batch


@pytest.mark.parametrize(
    ("outer", "inner", "function"),
    [
        (DICT, BOX, lambda batch: np.hstack([batch["x"], batch["y"]])),
        (BOX, DICT, lambda batch: {"x": batch[:, :1], "y": batch[:, 1:]}),
        (BOX, BOX, halve_in_place),
    ],
)
def test_actions_go_from_the_outer_space_to_the_inner(build, outer, inner, function):
    env = wrappers.TransformAction(build(clock(action_space=inner)), function, outer)
    env.reset(seed=0)
    assert env.single_action_space("a") == outer
    actions = {agent: env.action_space(agent).sample() for agent in "ab"}
    before = exact(actions)
    env.step(actions)
    assert exact(actions) == before
    received = env.get_attr("actions")[1]["b"]
    assert inner.contains(received)
    converted = function(actions["b"])
    expected = {key: value[1] for key, value in converted.items()} if inner is DICT else converted[1]
    assert exact(received) == exact(expected)


def test_a_discrete_face_on_a_box_has_a_mask_and_its_result_is_checked(build):
    table = np.array([[0, 0], [1, 1], [5, 5]])
    env = wrappers.TransformAction(build(clock(action_space=BOX)), table.__getitem__, spaces.Discrete(3))
    assert idle_steps(env, 1)[0].current.action_mask["a"].shape == (2, 3)
    with pytest.raises(UsageError, match=r"env 1: action of agent 'a'.*found 5"):
        env.step({"a": [0, 2], "b": [0, 0]})


def test_rescale_and_clip(build):
    bounded = clock(action_space=spaces.Box(np.float32([-3, 0]), np.float32([5, 1])))
    actions = {"a": np.array([[0, 0], [-1, 1]]), "b": np.array([[5, 1], [-3, 0]])}
    env = wrappers.RescaleAction(build(bounded), agents=["a"])
    env.reset(seed=0)
    env.step(actions)
    assert [[seen[agent].tolist() for seen in env.get_attr("actions")] for agent in "ab"] == [
        [[1, 0.5], [-3, 1]],
        [[5, 1], [-3, 0]],
    ]
    env = wrappers.ClipAction(build(bounded))
    env.reset(seed=0)
    env.step({"a": [[9, -9], [0.5, 0.25]], "b": actions["b"]})
    assert [seen["a"].tolist() for seen in env.get_attr("actions")] == [[5, 0], [0.5, 0.25]]
    with pytest.raises(UsageError, match="Box of floats"):
        wrappers.ClipAction(build(Clock))


@pytest.mark.parametrize("padding", ["reset", "zero"])
def test_frame_stack_equals_gymnasiums_across_resets(build, padding):
    class Single(gymnasium.Env):
        observation_space, action_space = spaces.Box(0, 9, (1,)), spaces.Discrete(3)

        def reset(self, seed=None, options=None):
            self.t = 1
            return np.float32([1]), {}

        def step(self, action):
            self.t += 1
            return np.float32([self.t]), 0, False, self.t == 5, {}

    twin = gymnasium.wrappers.FrameStackObservation(Single(), 3, padding_type=padding)
    env = wrappers.FrameStack(build(clock(lambda env, _: [env.t + 1], limit=4)), 3, padding=padding)
    np.testing.assert_array_equal(env.reset(seed=0)[0]["a"][0], twin.reset()[0], strict=True)
    for _ in range(9):
        step, (obs, _, _, over, _) = env.step(zeros(env)), twin.step(0)
        np.testing.assert_array_equal(step.reached.obs["a"][0], obs)
        np.testing.assert_array_equal(step.current.obs["a"][0], twin.reset()[0] if over else obs)
        step.current.obs["a"][:] = -1


def test_a_stack_is_empty_after_a_death_and_fresh_after_a_return(build):
    env = wrappers.FrameStack(
        build(clock(lives={"a": [(0, 2), (4, None)], "b": [(0, None)]}, limit=9)), 2, agents="a"
    )
    steps = idle_steps(env, 5)
    assert column(steps, lambda s: s.reached.obs["a"][..., 0]) == [[0, 1], [1, 2], [0, 0], [4, 4], [4, 5]]
    assert column(steps, lambda s: s.current.obs["a"][..., 0]) == [[0, 1], [0, 0], [0, 0], [4, 4], [4, 5]]
    assert steps[-1].current.obs["b"].shape == (2, 1)


def test_transforms_reach_both_frames_and_leave_the_absent_at_zero(build):
    inner = build(clock(lives={"a": [(0, 2)], "b": [(0, None)]}, limit=3))
    env = wrappers.TransformObservation(
        inner, lambda obs: np.hstack([obs, obs + 10]), spaces.Box(0, 99, (2,))
    )
    steps = idle_steps(wrappers.TransformReward(env, lambda reward: reward + 1, agents=["a"]), 3)
    assert column(steps, lambda s: s.reached.obs["a"]) == [[1, 11], [2, 12], [0, 0]]
    assert column(steps, lambda s: s.current.obs["a"]) == [[1, 11], [0, 0], [0, 10]]
    assert column(steps, lambda s: s.rewards["a"]) == [2, 2, 0]
    assert column(steps, lambda s: s.rewards["b"]) == [1, 1, 1]
    with pytest.raises(EnvError, match=r"agent 'a' from TransformObservation: expected shape \(2, 1\)"):
        wrappers.TransformObservation(inner, np.ravel).reset()
    with pytest.raises(EnvError, match=r"env 0: reward of agent 'a'.*found nan"):
        idle_steps(wrappers.TransformReward(inner, lambda reward: reward * np.nan), 1)
    with pytest.raises(UsageError, match="Unknown agent 'c'"):
        wrappers.FrameStack(inner, 2, agents=["c"])


def test_statistics_are_not_polluted_by_resets(make):
    env = wrappers.EpisodeStatistics(make(clock(limit=3)))
    idle_steps(env, 2)
    steps = idle_steps(env, 12)
    assert [(e.steps, e.returns["a"], e.lengths["b"]) for e in env.episodes if e.env == 1] == [(3, 3, 3)] * 4
    assert env.finished.envs.tolist() == [0, 1]
    assert sum(step.reached.alive["a"].sum() for step in steps) == 24


def test_gymnasiums_tools_work_on_the_view(build):
    view = wrappers.GymnasiumView(build(clock(limit=3)))
    env = gymnasium.wrappers.vector.DictInfoToList(gymnasium.wrappers.vector.RecordEpisodeStatistics(view))
    assert env.observation_space.contains(env.reset(seed=0)[0])
    for _ in range(6):
        obs, reward, terminated, truncated, infos = env.step(env.action_space.sample())
    assert obs["a"].tolist() == [[0], [0]] and reward.tolist() == [2, 2]
    assert truncated.all() and not terminated.any()
    assert (infos[1]["episode"]["r"], infos[1]["episode"]["l"], infos[1]["rewards"]["a"]) == (6, 3, 1)
    assert infos[1]["final_obs"]["b"].tolist() == [3]


def test_gymnasiums_observation_wrappers_work_with_resets_by_hand(build):
    env = gymnasium.wrappers.vector.FlattenObservation(
        wrappers.GymnasiumView(build(clock(limit=1)), "Disabled")
    )
    env.reset(seed=0)
    obs, _, _, truncated, _ = env.step(env.action_space.sample())
    assert obs.tolist() == [[1, 1]] * 2
    with pytest.raises(UsageError, match="First call reset"):
        env.step(env.action_space.sample())
    with pytest.raises(UsageError, match="the ended envs"):
        env.reset(options={"reset_mask": np.array([True, False])})
    assert env.reset(options={"reset_mask": truncated})[0].tolist() == [[0, 0]] * 2


def test_the_view_names_agents_with_text_in_their_own_order(build):
    view = wrappers.GymnasiumView(build(nested))
    view.reset(seed=0)
    obs, *_, infos = view.step(view.action_space.sample())
    assert list(view.single_action_space) == list(obs) == ["7", "('red', 1)", "c"]
    assert infos["agents"]["c"][0]["t"] == 1
