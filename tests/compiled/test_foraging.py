"""Compiled foraging, beside lbforaging itself."""

from dataclasses import replace

import gymnasium
import lbforaging.foraging
import numpy as np
import pytest
from gymnasium import spaces
from typer.testing import CliRunner

from marl_runtime import foraging, make_vec_env, train
from marl_runtime.cli.main import app
from marl_runtime.compiled.comparison import compare
from marl_runtime.compiled.options import UncoveredOption
from marl_runtime.errors import UsageError

SMALL = "gym:lbforaging:Foraging-8x8-2p-2f-v3"
UNEVEN = {"min_player_level": [1, 2, 4], "max_player_level": [1, 3, 4], "max_food_level": [2, 6]}


def differences(name, options, steps):
    with make_vec_env(name, compiled=False, env_kwargs=options) as original:
        # Only the shapes of SMALL are compiled by themselves here, to save time.
        game = replace(foraging.find_task(name).game(**options), fixed_shapes="2p-2f" in name)
        return compare(game, original, name, steps)


@pytest.mark.parametrize(
    ("task", "options"),
    [
        ("-5x5-5p-4f", {}),
        ("-2s-7x7-4p-5f-coop", {"max_player_level": 1, "observe_agent_levels": False}),
        ("-6x6-3p-2f", UNEVEN | {"penalty": 0.1, "normalize_reward": False, "max_episode_steps": 20}),
        ("-5x5-2p-2f", {"paper_rules": True}),
        ("-grid-1s-5x5-4p-2f", {}),
    ],
)
def test_steps_and_starts_match_lbforaging(task, options, monkeypatch):
    if "grid" in task:  # lbforaging 2.0.0 gives this Box a wrong shape, and so cannot build these tasks.
        monkeypatch.setattr(gymnasium.spaces, "Box", ShapelessBox)
    assert differences(f"gym:lbforaging:Foraging{task}-v3", options, 60) == []


class _AnyBox(type(spaces.Box)):
    def __instancecheck__(cls, instance):
        return isinstance(instance, cls.__base__)

    def __call__(cls, low, high, shape=None, dtype=np.float32):
        return cls.__base__(low, high, None if np.ndim(low) else shape, dtype)


class ShapelessBox(spaces.Box, metaclass=_AnyBox):
    pass


def test_every_registered_id_has_its_registered_options():
    ours = [
        spec for spec in gymnasium.registry.values() if spec.entry_point == "lbforaging.foraging:ForagingEnv"
    ]
    assert len(ours) >= 1920 and lbforaging.foraging
    for spec in ours:
        assert foraging.find_task(f"gym:lbforaging:{spec.id}").options == spec.kwargs


@pytest.mark.parametrize(("paper_rules", "levels", "last_cell"), [(False, {1, 2}, 7), (True, {1}, 6)])
def test_the_papers_foods_are_one_level_lower(paper_rules, levels, last_cell):
    env = make_vec_env(SMALL, 500, env_kwargs={"paper_rules": paper_rules, "max_player_level": 1})
    obs = env.reset(seed=0)[0]["agent_0"]
    assert set(obs[:, [2, 5]].ravel()) == levels and obs[:, 6:8].max() == last_cell


def test_the_last_food_on_the_last_step_is_a_termination():
    env = make_vec_env(SMALL, 2)
    env.reset(seed=0)
    players, foods = [[3, 2, 1], [2, 3, 2]], [[3, 3, 3], [0, 0, 0]]
    state = {"players": players, "foods": foods, "foods_left": 1, "total_level": 4, "steps": 49}
    env.restore(env.snapshot() | {f"world.{name}": np.array([value] * 2) for name, value in state.items()})
    step = env.step({"agent_0": [5, 5], "agent_1": [5, 0]})
    assert [reward.tolist() for reward in step.rewards.values()] == [[0.25, 0], [0.5, 0]]
    assert step.terminations["agent_0"].tolist() == [True, False]
    assert step.truncations["agent_0"].tolist() == [False, True]


def test_the_name_is_compiled_by_default_and_is_no_mpe():
    env, original = make_vec_env(SMALL, 2), make_vec_env(SMALL, compiled=False)
    assert vars(env.spec) == vars(original.spec) | {"compiled": True, "stock_mpe": False}
    env.reset(seed=0)
    assert env.render(0).dtype == np.uint8 and not np.array_equal(env.render(0), env.render(1))


def test_a_run_is_evaluated_in_the_original_on_request(tmp_path, monkeypatch):
    run = train(SMALL, out=tmp_path, steps=8, num_envs=2, rollout_length=4, eval_episodes=0, quiet=True)
    original, actions = lbforaging.foraging.ForagingEnv.step, []

    def step(env, joint):
        actions.append(joint)
        return original(env, joint)

    monkeypatch.setattr(lbforaging.foraging.ForagingEnv, "step", step)
    command = ["eval", str(run.path), "--episodes", "1", "--greedy"]
    assert CliRunner().invoke(app, command).exit_code == 0 and not actions
    assert CliRunner().invoke(app, [*command, "--set", "compiled=false"]).exit_code == 0 and actions


def test_changed_rules_are_never_replaced_by_ours(monkeypatch, caplog):
    task = foraging.find_task(SMALL)
    with monkeypatch.context() as patch:
        patch.setitem(gymnasium.registry[task.env_id].kwargs, "sight", 1)
        assert not make_vec_env(SMALL).spec.compiled and "registered anew" in caplog.text
    monkeypatch.setitem(task.digests, "foraging/environment.py", "that of another file")
    assert not make_vec_env(SMALL).spec.compiled and "not lbforaging 2.0.0" in caplog.text
    assert make_vec_env(SMALL, compiled=True).spec.compiled


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"sigth": 2}, UsageError, "Foraging-8x8-2p-2f-v3: Unknown option 'sigth'. Did you mean 'sight'"),
        ({"players": 65}, UsageError, "players must be a whole number from 1 to 64"),
        ({"max_player_level": [2]}, UsageError, "one number or a list of 2"),
        ({"min_food_level": 3, "max_food_level": 2}, UsageError, "must not be above"),
        ({"render_mode": "human"}, UncoveredOption, "not compiled"),
    ],
)
def test_a_bad_option_is_named(options, error, message):
    with pytest.raises(error, match=message):
        make_vec_env(SMALL, compiled=True, env_kwargs=options)
