import json
import os

import numpy as np
import pytest
import torch
from gymnasium import spaces
from mpe2 import simple_speaker_listener_v4

from marl_runtime import Callback, load_policy, make_vec_env
from marl_runtime.errors import RunError, UsageError
from marl_runtime.learners.base import Context
from marl_runtime.runs.spaces_json import space_from_json, space_to_json
from marl_runtime.training import runner
from tests.tasks import Cues
from tests.training.runs import OFF_POLICY, ON_POLICY, short_run


class TeamKeeper(Callback):
    def on_end(self, run):
        self.team = run.team


@pytest.mark.parametrize(
    ("scenario", "settings"),
    [
        (
            "mpe/simple_spread",
            ON_POLICY | {"activation": "elu", "rnn": "lstm", "agent_id": True, "normalize_obs": True},
        ),
        ("mpe/simple_reference", OFF_POLICY | {"algo": "rmasac", "env": {"continuous_actions": True}}),
        (
            "mpe_original/simple_reference",
            OFF_POLICY | {"algo": "rqmix", "layer_norm": True, "input_norm": True},
        ),
    ],
)
def test_a_moved_folder_alone_gives_the_same_actions(tmp_path, scenario, settings):
    keeper = TeamKeeper()
    short_run(tmp_path / "run", scenario, callbacks=[keeper], output_gain=2, **settings)
    loaded = load_policy((tmp_path / "run").rename(tmp_path / "moved"), greedy=True)
    env = make_vec_env(scenario, env_kwargs=settings.get("env"))
    (player,) = keeper.team.players(Context(env.spec, 1))
    runner.start(env, [player], seed=0)
    for _ in range(60):
        ours, theirs = (
            loaded.act({agent: obs[0] for agent, obs in env.frame.obs.items()}),
            player.act(env.frame),
        )
        for agent, action in ours.items():
            assert action in env.single_action_space(agent)
            np.testing.assert_allclose(action, theirs[agent][0], atol=1e-5)
        step = env.step(theirs)
        player.observe(step)
        if step.ended[0]:
            loaded.reset()


@pytest.mark.thorough
def test_mappo_learns_to_communicate_and_shows_it_in_mpe2_itself(tmp_path):
    team = load_policy(short_run(tmp_path, steps=1_000_000, num_envs="auto", log_interval="auto"))
    env, total = simple_speaker_listener_v4.parallel_env(), 0
    for episode in range(300):
        observations, _ = env.reset(seed=episode)
        team.reset()
        while env.agents:
            observations, rewards, *_ = env.step(team.act(observations))
            total += rewards["listener_0"]
    assert total / 300 > -9.0  # The best without messages is -15.6.


@pytest.fixture
def cues(tmp_path):
    return short_run(tmp_path, Cues, steps=8)


def test_masks_in_infos_are_obeyed_and_never_silently_missed(cues):
    team, observation = load_policy(cues, greedy=False), {"guard": [0, 0]}
    assert {team.act(observation, {"guard": {"action_mask": [1, 0, 1]}})["guard"] for _ in range(60)} == {
        0,
        2,
    }
    with pytest.raises(UsageError, match="Pass the infos"):
        team.act(observation)


@pytest.mark.parametrize(
    ("observations", "message"),
    [
        ({"scout": [1, 2]}, r"'scout'.*\(1,\).*\(2,\)"),
        ({"scout": [np.nan]}, "finite"),
        ({"scuot": [1]}, "'scout'"),
    ],
)
def test_a_bad_observation_is_refused(cues, observations, message):
    with pytest.raises(UsageError, match=message):
        load_policy(cues).act(observations, {})


def test_loading_weights_runs_no_code(cues, tmp_path):
    class Trap:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "sprung"),)

    torch.save(Trap(), cues.path / "policies" / "last.pt")
    with pytest.raises(RunError, match="more than weights"):
        load_policy(cues)
    assert not (tmp_path / "sprung").exists()


def test_a_folder_of_a_later_format_is_refused(cues):
    (cues.path / "run.json").write_text(json.dumps({"format": 99}))
    with pytest.raises(RunError, match="format 99"):
        load_policy(cues)


def test_spaces_survive_json():
    boxes = (
        spaces.Box(np.float32([-np.inf, 0.1]), np.inf),
        spaces.Box(0, 255, (2, 2), np.uint8),
        spaces.Box(0, 1, (), bool),
    )
    choices = (
        spaces.Discrete(3, start=-1),
        spaces.MultiDiscrete([[2, 3]], start=[[1, 0]]),
        spaces.MultiBinary([2, 2]),
    )
    space = spaces.Dict([("z", spaces.Tuple(boxes)), (1, spaces.Tuple(choices))])
    restored = space_from_json(json.loads(json.dumps(space_to_json(space), allow_nan=False)))
    assert restored == space
    assert list(restored) == ["z", 1]
