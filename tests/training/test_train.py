import json
import random
import shutil
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest
import torch
from gymnasium.spaces import Discrete
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from marl_runtime import Callback, load_policy, train
from marl_runtime.envs.wrappers import FrameStack
from marl_runtime.errors import EnvError, RunError, UsageError
from marl_runtime.experiments.evaluating import evaluate_run
from marl_runtime.runs.folder import claim_numbered_folder
from marl_runtime.runs.saved_team import load_team
from marl_runtime.training import evaluation
from tests.tasks import Cues, Task, numbers
from tests.training.runs import (
    OFF_POLICY,
    ON_POLICY,
    SPEAKER_LISTENER,
    comparable,
    learned_by,
    lines_of,
    short_run,
)


class Fined(Task):
    length = 25
    spaces = dict.fromkeys(("a", "b", 3), (numbers(1), Discrete(2)))

    def __init__(self, fine=-1.0, from_step=0):
        super().__init__()
        self.fine, self.from_step, self.steps_taken = fine, from_step, 0

    def observe(self, agent):
        return [0]

    def reward(self, agent, actions):
        self.steps_taken += agent == "a"
        return self.fine if self.steps_taken > self.from_step else 0


def test_mean_and_team_returns_have_names_of_their_own(tmp_path):
    run = short_run(tmp_path, Fined, **ON_POLICY)
    last, expected = lines_of(run)[-1], {"mean": -25, "team": -75, "a": -25, "3": -25}
    for prefix in ("return/", "eval/return/"):
        assert {name: last[prefix + name] for name in expected} == expected
    assert (last["step"], last["episode_length"], run.evaluation["eval/return/team"]) == (400, 25, -75)
    events = EventAccumulator(str(tmp_path)).Reload().Scalars("return/team")
    assert [(event.step, event.value) for event in events] == [(120, -75), (200, -75), (320, -75), (400, -75)]
    assert load_policy(run).act({3: [0]}).keys() == {3}


@pytest.mark.parametrize("settings", [ON_POLICY | {"algo": "rmappo"}, OFF_POLICY | {"algo": "rmasac"}])
def test_evaluation_does_not_disturb_training(tmp_path, settings):
    often, never = ({"eval_interval": 60}, {"eval_episodes": 0})
    assert learned_by(short_run(tmp_path / "a", **settings | often)) == learned_by(
        short_run(tmp_path / "b", **settings | never)
    )


def test_a_seed_decides_the_run_and_the_callers_streams_are_left_alone(tmp_path):
    def streams():
        return comparable([torch.get_rng_state(), np.random.get_state(), random.getstate()])

    before = streams()
    first = short_run(tmp_path / "first", seed=1, **ON_POLICY)
    load_policy(first)
    assert streams() == before
    repeated = train(config=tmp_path / "first" / "config.toml", out=tmp_path / "repeated", quiet=True)
    assert (learned_by(repeated), lines_of(repeated)) == (learned_by(first), lines_of(first))
    assert learned_by(short_run(tmp_path / "other", seed=2, **ON_POLICY)) != learned_by(first)


def test_an_existing_folder_is_never_overwritten(tmp_path):
    before = learned_by(short_run(tmp_path / "run"))
    with pytest.raises(UsageError, match="already holds a run"):
        short_run(tmp_path / "run", seed=1)
    with pytest.raises(UsageError, match="not an empty folder"):
        short_run(tmp_path)
    assert learned_by(tmp_path / "run") == before


def test_simultaneous_launches_get_folders_of_their_own(tmp_path):
    with ThreadPoolExecutor(8) as pool:
        folders = list(pool.map(lambda _: claim_numbered_folder(tmp_path, "run").name, range(40)))
    assert sorted(folders) == sorted(f"run{number}" for number in range(1, 41))


def without_statistics(policy):
    """Those of the observations move even at a step size of 0."""
    return comparable({key: x for key, x in policy.items() if ".moments." not in key})


@pytest.mark.parametrize("algo", ["mappo", "maddpg", "qmix"])
def test_per_agent_settings_reach_only_their_agent(tmp_path, algo):
    class Before(Callback):
        def on_start(self, run):
            self.weights = run.team.weights()

    agents = {"speaker_0": {"hidden": [16], "lr": 0}, "listener_0": {"hidden": [64]}}
    schedule, before = ON_POLICY if algo == "mappo" else OFF_POLICY, Before()
    after = load_team(short_run(tmp_path, algo=algo, agents=agents, callbacks=[before], **schedule)).weights()
    assert [len(policy["hidden.0.bias"]) for policy in after.values()] == [16, 64]
    assert without_statistics(after["speaker_0"]) == without_statistics(before.weights["speaker_0"])
    assert without_statistics(after["listener_0"]) != without_statistics(before.weights["listener_0"])


def test_a_nan_reward_stops_the_run_by_name_and_leaves_a_finite_checkpoint(tmp_path):
    with pytest.raises(EnvError, match=r"(?s)(?=.*env 0)(?=.*reward)(?=.*'a')"):
        short_run(tmp_path, partial(Fined, np.nan, from_step=60), checkpoint_seconds=0, **ON_POLICY)
    assert learned_by(tmp_path)["step"] == 240
    assert all(x.isfinite().all() for x in load_team(tmp_path).weights()["shared"].values())


def test_a_run_that_diverges_says_so_and_keeps_finite_weights(tmp_path):
    with pytest.raises(RunError, match="diverged"):
        short_run(tmp_path, Fined, lr=1e30, activation="relu", **ON_POLICY)
    assert all(x.isfinite().all() for x in load_team(tmp_path).weights()["shared"].values())


def test_the_best_policy_is_that_of_the_best_evaluation(tmp_path):
    class Keeper(Callback):
        scores = ()

        def on_log(self, run, record):
            self.scores += ((record["eval/return/team"], comparable(run.team.weights())),)

    keeper = Keeper()
    run = short_run(tmp_path, eval_interval=40, lr=0.3, callbacks=[keeper], **ON_POLICY)
    best = max(score for score, _ in keeper.scores)
    assert (
        comparable(load_team(run, "best").weights()) == [w for score, w in keeper.scores if score == best][-1]
    )
    assert comparable(load_team(run).weights()) == keeper.scores[-1][1]


def test_an_episode_that_never_ends_does_not_hang_evaluation(tmp_path, monkeypatch, caplog):
    run = short_run(tmp_path, Fined, steps=8)
    monkeypatch.setattr(Fined, "length", np.inf)
    monkeypatch.setattr(evaluation, "LONGEST_EPISODE", 50)
    assert evaluate_run(run).means["eval/return/mean"] == -50
    assert "cut episodes off" in caplog.text


def always_left(observation):
    assert observation.shape == (11,)
    return 1


class Narrow(torch.nn.Module):
    def __init__(self, space):
        super().__init__()
        self.layer = torch.nn.Linear(space.shape[0], 5)

    def forward(self, observations):
        return self.layer(observations)


def test_scripted_and_random_agents_play_and_are_saved(tmp_path):
    agents = {"speaker_0": {"algo": "random"}, "listener_0": {"algo": "scripted", "function": always_left}}
    team = load_policy(short_run(tmp_path, agents=agents))
    played = [team.act({"speaker_0": np.zeros(3), "listener_0": np.zeros(11)}) for _ in range(60)]
    assert {tuple(actions.values()) for actions in played} == {(0, 1), (1, 1), (2, 1)}


@pytest.mark.parametrize(
    ("action", "message"), [(1.5, "1.5"), ([1, 2], r"\[1, 2\]"), (None, "None"), (9, "9")]
)
def test_a_scripted_agents_bad_action_is_refused(tmp_path, action, message):
    with pytest.raises(UsageError, match=f"listener_0.*{message}"):
        short_run(tmp_path, agents={"listener_0": {"algo": "scripted", "function": lambda obs: action}})


def test_weights_from_another_run_stay_frozen_or_are_a_start(tmp_path):
    source = short_run(tmp_path / "source", algo="rmaddpg", **OFF_POLICY)
    old = load_team(source).weights()
    frozen, warm = {"algo": "frozen", "source": source}, {"algo": "rmaddpg", "init_from": source, "lr": 0}
    run = short_run(tmp_path / "next", agents={"speaker_0": frozen, "listener_0": OFF_POLICY | warm}, seed=5)
    with pytest.raises(UsageError, match=r"hidden = \(64, 64\)"):
        short_run(tmp_path / "wider", algo="rmaddpg", init_from=source, hidden=[64, 64])
    with pytest.raises(UsageError, match="observation space"):
        short_run(tmp_path / "swapped", agents={"speaker_0": frozen | {"source_agent": "listener_0"}})
    shutil.rmtree(source)
    new = load_team(run).weights()
    assert comparable(new["speaker_0"]) == comparable(old["speaker_0"])
    assert without_statistics(new["listener_0"]) == without_statistics(old["listener_0"])


@pytest.mark.parametrize("settings", [ON_POLICY | {"algo": "ippo"}, OFF_POLICY | {"algo": "maddpg"}])
def test_a_users_encoder_is_trained_and_saved(tmp_path, settings):
    runs = [short_run(tmp_path / str(lr), Cues, encoder=Narrow, lr=lr, **settings) for lr in (0, 0.01)]
    still, moved = (
        load_team(run).weights()["guard"]["inputs.encoders.0.module.layer.weight"] for run in runs
    )
    assert still.shape == (5, 2)
    assert not torch.equal(still, moved)


def test_a_wrapper_changes_what_the_policies_see(tmp_path):
    run = short_run(tmp_path, wrapper=lambda env: FrameStack(env, 3, agents=["speaker_0"]), **ON_POLICY)
    assert [group.observation_space.shape for group in load_team(run).groups] == [(3, 3), (11,)]


def test_a_run_records_which_env_it_got(tmp_path):
    for name, compiled in (("auto", True), (False, False)):
        run = short_run(tmp_path / str(name), SPEAKER_LISTENER, steps=4, compiled=name, eval_episodes=0)
        assert json.loads((run.path / "run.json").read_text())["env"]["compiled"] is compiled


def test_a_run_too_short_for_an_update_says_whom_it_left_untrained(tmp_path, caplog):
    agents = {"speaker_0": {"rollout_length": 101}, "listener_0": {"rollout_length": 100}}
    short_run(tmp_path / "run", agents=agents)
    assert "before the first update of speaker_0, so" in caplog.text
