"""Whole runs: the old launch scripts, what they print and leave behind, and going on from them."""

import json
import os
import re
import signal
import sys
from itertools import pairwise
from unittest.mock import Mock

import pytest
import torch
from PIL import Image
from tensorboard.backend.event_processing.event_file_loader import LegacyEventFileLoader

from marl_runtime import load_policy, resume
from marl_runtime.cli.marlbenchmark import render
from marl_runtime.cli.marlbenchmark.reporter import Reporter
from marl_runtime.cli.marlbenchmark.train import main
from marl_runtime.runs.metrics import read_metrics
from marl_runtime.runs.saved_team import load_team
from tests.marlbenchmark.commands import SCRIPTS, TINY_OFF, TINY_ON, summary, train

RETURNS = {"average_episode_rewards", "eval_average_episode_rewards"}
ACTOR_CRITIC = ("critic_loss", "critic_grad_norm", "actor_loss", "actor_grad_norm", "update_actor")
Q_LEARNING = ("loss", "grad_norm", "Q_tot")
PPO = ("value_loss", "policy_loss", "dist_entropy", "actor_grad_norm", "critic_grad_norm", "ratio")
PPO_RUN = f"--algorithm_name rmappo --scenario_name simple_speaker_listener {TINY_ON} --num_env_steps 60"


def under(prefix, count, names):
    return {f"{prefix}{index}/{name}" for index in range(count) for name in names}


def shared_ppo(agents):
    return {*PPO, "average_episode_rewards"} | under("agent", agents, ["individual_rewards"])


# Each budget reaches just past the first updates.
LAUNCHES = {
    "off/train_mpe_maddpg.sh": (6400, RETURNS | under("policy_", 1, ACTOR_CRITIC)),
    "off/train_mpe_matd3.sh": (1250, RETURNS | under("policy_", 1, ACTOR_CRITIC)),
    "off/train_mpe_mqmix.sh": (250, RETURNS | under("policy_", 2, Q_LEARNING)),
    "off/train_mpe_qmix.sh": (850, RETURNS | under("policy_", 1, Q_LEARNING)),
    "off/train_mpe_rmaddpg.sh": (850, RETURNS | under("policy_", 2, ACTOR_CRITIC)),
    "off/train_mpe_rmatd3.sh": (875, RETURNS | under("policy_", 1, ACTOR_CRITIC)),
    "off/train_mpe_vdn.sh": (850, RETURNS | under("policy_", 1, Q_LEARNING)),
    "on/train_mpe_comm.sh": (
        3200,
        under("agent", 2, [*PPO, "average_episode_rewards", "individual_rewards"]),
    ),
    "on/train_mpe_reference.sh": (3200, shared_ppo(2)),
    "on/train_mpe_spread.sh": (3200, shared_ppo(3)),
    "reported/speaker_listener_crash": (850, RETURNS | under("policy_", 2, ACTOR_CRITIC)),
}


def same_weights(one, other):
    first, second = load_team(one).weights(), load_team(other).weights()
    return all(torch.equal(x, second[name][key]) for name in first for key, x in first[name].items())


@pytest.mark.parametrize("name", [name for name in SCRIPTS if "render" not in name])
def test_launch_script_runs_unchanged(name, tmp_path, capsys):
    steps, keys = LAUNCHES[name]
    run = train(SCRIPTS[name], tmp_path, "--num_env_steps", steps)
    levels = [
        re.search(rf"--{level}_name (\w+)", SCRIPTS[name])[1]
        for level in ("scenario", "algorithm", "experiment")
    ]
    assert run == tmp_path.joinpath("MPE", *levels, "run1")
    points, printed = summary(run), capsys.readouterr()
    assert points.keys() == keys
    assert {values[-1][0] for values in points.values()} == {steps}
    assert printed.out.startswith(f"mpe_original/{levels[0]}")
    assert re.search(rf"total num timesteps {steps}/{steps}, FPS \d+\.", printed.out)
    key = "average episode rewards" if name.startswith("on/") else "average_episode_rewards"
    assert f"\n{key} is {read_metrics(run / 'metrics.jsonl')[-1]['return/mean']}\n" in printed.out
    assert printed.err.count("without W&B") == ("--use_wandb" not in SCRIPTS[name])
    assert (run / "models/last.pt").is_file()


@pytest.mark.parametrize("algorithm", ["masac", "rmasac", "mqmix", "mappo", "ippo", "happo"])
def test_algorithms_that_no_script_names_train_too(algorithm, tmp_path):
    tiny = TINY_ON if algorithm.endswith("ppo") else f"{TINY_OFF} --use_per --use_popart"
    line = f"--algorithm_name {algorithm} --scenario_name simple_reference {tiny} --num_env_steps 40"
    assert any(key.endswith("loss") for key in summary(train(line, tmp_path)))


def test_old_metrics_are_ours_in_the_old_units(tmp_path):
    run = train(f"--algorithm_name maddpg {TINY_OFF} --num_env_steps 60 --eval_interval 40", tmp_path)
    points, records = summary(run), read_metrics(run / "metrics.jsonl")
    assert points["average_episode_rewards"] == [(x["step"], x["return/agent_1"]) for x in records]
    assert all(
        value < -3 * 5 for _, value in points["average_episode_rewards"]
    )  # The best of 3 agents, 5 steps.
    assert [step for step, _ in points["eval_average_episode_rewards"]] == [40, 60]
    assert points["policy_0/critic_loss"][-1][1] == 2 * records[-1]["train/agent/critic_loss"]
    assert points["policy_0/actor_loss"][-1][1] == records[-1]["train/agent/policy_loss"]
    key = "policy_0/critic_loss"
    (file,) = (run / "logs" / key / key).iterdir()
    events = [(event.step, *event.summary.value) for event in LegacyEventFileLoader(str(file)).Load()]
    assert [(step, x.tag, x.simple_value) for step, x in events] == [
        (step, key, x) for step, x in points[key]
    ]


def test_individual_rewards_add_up_to_the_shared_one(tmp_path, capsys):
    points = summary(train(f"{PPO_RUN} --episode_length 1 --log_interval 1 --use_eval", tmp_path))
    own = sum(points[f"agent{index}/individual_rewards"][-1][1] for index in range(2))
    assert own == pytest.approx(points["agent0/average_episode_rewards"][-1][1], rel=1e-5)
    last = points["agent1/eval_average_episode_rewards"][-1][1]
    assert f"eval average episode rewards of agent1: {last}\n" in capsys.readouterr().out


def test_a_mixed_team_from_a_config_file_trains(tmp_path):
    config = tmp_path / "mixed team.toml"
    config.write_text('[agents.speaker_0]\nalgo = "mappo"\nrollout_length = 10\n')
    line = f"--algorithm_name rmaddpg --scenario_name simple_speaker_listener {TINY_OFF} --num_env_steps 40"
    run = train(line, tmp_path, "--config", config, "--set", "agents.listener_0.hidden=[4]")
    found = [(group.settings.algo, group.settings.hidden) for group in load_team(run).groups]
    assert found == [("mappo", (8, 8)), ("rmaddpg", (4,))]
    assert {"policy_0/actor_loss", "policy_1/actor_loss"} <= summary(run).keys()


def test_runs_are_numbered_and_a_dry_run_writes_nothing(tmp_path):
    main([*PPO_RUN.split(), "--dry_run"], tmp_path)
    assert not list(tmp_path.iterdir())
    base = tmp_path / "other/MPE/simple_speaker_listener/rmappo/a b"
    (base / "run7").mkdir(parents=True)
    assert (
        train(PPO_RUN, tmp_path, "--results_dir", tmp_path / "other", "--experiment_name", "a b")
        == base / "run8"
    )


def test_a_budget_inside_the_warm_up_still_trains(tmp_path, capsys):
    points = summary(train(f"--algorithm_name rmatd3 {TINY_OFF} --num_env_steps 1", tmp_path))
    assert [step for step, _ in points["policy_0/actor_loss"]] == [3 * 5 + 2 * 5]  # Warm-up, then the delay.
    assert "--num_env_steps is raised to 25" in capsys.readouterr().err


def test_a_stopped_run_resumes_to_the_same_weights_and_logs(tmp_path, monkeypatch):
    whole, logged = train(PPO_RUN, tmp_path), Reporter.on_log

    def stop_early(self, run, record):
        logged(self, run, record)
        if run.step == 20:
            os.kill(os.getpid(), signal.SIGTERM)

    monkeypatch.setattr(Reporter, "on_log", stop_early)
    with pytest.raises(SystemExit) as stop:
        train(PPO_RUN, tmp_path)
    stopped = whole.with_name("run2")
    assert stop.value.code == 128 + signal.SIGTERM
    assert summary(stopped) == {key: values[:1] for key, values in summary(whole).items()}
    main(["--resume", str(stopped)])
    assert summary(stopped) == summary(whole)
    assert same_weights(stopped, whole)

    resume(whole, steps=80, quiet=True)  # As `marl resume`, which knows nothing of logs/.
    main(["--resume", str(whole)])
    assert [step for step, _ in summary(whole)["agent0/value_loss"]] == [20, 40, 60, 80]


def test_save_interval_counts_updates(tmp_path, monkeypatch):
    saved, logged = [], Reporter.on_log

    def note(self, run, record):
        logged(self, run, record)
        saved.append(load_team(run.folder.path).weights()["speaker_0"]["output.weight"])

    monkeypatch.setattr(Reporter, "on_log", note)
    train(f"{PPO_RUN} --log_interval 1 --save_interval 3", tmp_path)
    assert [not torch.equal(a, b) for a, b in pairwise(saved)] == [0, 1, 0, 0, 1]


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    return train(f"{PPO_RUN} --cuda", tmp_path_factory.mktemp("trained"))


@pytest.mark.parametrize("ending", ["", "/models", "/models/"])
def test_model_dir_gives_the_starting_weights(ending, trained, tmp_path):
    run = train(f"{PPO_RUN} --lr 0 --seed 2", tmp_path, "--model_dir", f"{trained}{ending}")
    assert same_weights(run, trained)
    assert load_policy(run).agents == ["speaker_0", "listener_0"]


@pytest.mark.parametrize("command", [main, render.main])
@pytest.mark.parametrize("weights", ["actor_agent0.pt", "policy_0/q_network.pt"])
def test_model_dir_refuses_the_old_tools_weights(command, weights, tmp_path, refusal):
    assert "no such folder" in refusal(command, PPO_RUN, "--model_dir", tmp_path / "models")
    path = tmp_path / "models" / weights
    path.parent.mkdir(parents=True)
    path.touch()
    for folder in (tmp_path, tmp_path / "models"):
        assert "saved by marlbenchmark itself" in refusal(command, PPO_RUN, "--model_dir", folder)


def test_render_script_writes_a_gif_in_a_new_run_folder(trained, tmp_path, refusal):
    line = f"{SCRIPTS['on/render_mpe.sh']} --model_dir {trained}/models --render_episodes 2 --ifi 0.2"
    render.main([*line.split(), "--episode_length", "3"], tmp_path)
    with Image.open(tmp_path / "MPE/simple_speaker_listener/rmappo/check/run1/gifs/render.gif") as film:
        milliseconds = [film.seek(frame) or film.info["duration"] for frame in range(film.n_frames)]
    assert sum(milliseconds) == 2 * 3 * 200  # Equal frames are merged, so count their time.
    assert "was trained on" in refusal(render.main, line, "--scenario_name", "simple_spread")
    assert "600 seconds" in refusal(render.main, line, "--ifi", "1e6")
    assert "--model_dir is needed" in refusal(render.main, "--use_render")


@pytest.fixture
def wandb(monkeypatch):
    fake = Mock()
    fake.setup.return_value = Mock(settings=Mock(mode="online"))
    monkeypatch.setitem(sys.modules, "wandb", fake)
    return fake


WITH_WANDB = PPO_RUN.replace("--use_wandb", "--user_name lab --seed 3")


def test_wandb_gets_the_old_names_and_every_point(wandb, tmp_path):
    points = summary(train(WITH_WANDB, tmp_path))
    given = wandb.init.call_args.kwargs
    expected = {
        "project": "MPE",
        "entity": "lab",
        "group": "simple_speaker_listener",
        "name": "rmappo_check_seed3",
    }
    assert {key: given[key] for key in expected} == expected
    assert json.loads(json.dumps(given["config"]))["ppo_epoch"] == 1
    calls = wandb.init.return_value.log.call_args_list
    assert {key: [(call.kwargs["step"], call.args[0][key]) for call in calls] for key in points} == points
    wandb.init.return_value.finish.assert_called_once_with(exit_code=0)


@pytest.mark.parametrize("fault", ["login", "init", "log", "finish"])
def test_trouble_with_wandb_is_one_notice(fault, wandb, tmp_path, capsys):
    if fault == "login":
        wandb.login.return_value = False
    else:
        (wandb.init if fault == "init" else getattr(wandb.init.return_value, fault)).side_effect = OSError(
            "down"
        )
    assert (train(WITH_WANDB, tmp_path) / "result.json").exists()
    assert capsys.readouterr().err.count("without W&B") == 1
    wandb.login.assert_called_once_with(prompt=False, verify=False)
    assert wandb.init.called == (fault != "login")
