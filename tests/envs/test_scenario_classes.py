"""`Scenario` classes in their three forms, and envs with lists of spaces."""

from argparse import Namespace
from importlib import import_module

import numpy as np
import pytest
from gymnasium import spaces
from mpe2._mpe_utils.simple_env import SimpleEnv
from mpe2.simple_spread import simple_spread
from pettingzoo.utils.conversions import aec_to_parallel

from marl_runtime import make_vec_env
from marl_runtime.envs.sampling import sample_actions
from marl_runtime.errors import EnvError, MarlError, UsageError
from marl_runtime.references.loading import load_reference
from tests.envs.playing import column, idle_steps, random_steps, record
from tests.envs.toys import NUMBER
from tests.forks import copy_fork, edit, forks_forgotten  # noqa: F401


@pytest.fixture
def mpe(tmp_path):
    return copy_fork(tmp_path) / "envs/mpe"


def one_hot(action, sizes):
    return np.concatenate(
        [np.eye(size)[choice] for choice, size in zip(np.ravel(action), sizes, strict=True)]
    )


def test_a_forks_scenario_gives_the_numbers_of_its_own_loop(make, mpe):
    edit(mpe / "core.py", "0.25", "0.5")
    env = make(f"{mpe}/scenarios/relay.py:Scenario", env_kwargs={"episode_length": 4, "wind": 0.1})
    env.reset(seed=0)
    args = Namespace(scenario_name="relay", episode_length=4, wind=0.1, words=3, goal=1.5)
    theirs = load_reference(f"{mpe}/MPE_env.py:MPEEnv")(args)
    theirs.seed(env.get_attr("last_seed")[1])
    theirs.reset()
    assert env.spec.max_steps == 4 and env.single_action_space("agent_0") == spaces.MultiDiscrete([3, 3])
    rng = np.random.default_rng(0)
    for _ in range(4):
        actions = sample_actions(env, rng)
        step = env.step(actions)
        obs, rewards, dones, infos = theirs.step(
            [one_hot(actions["agent_0"][1], [3, 3]), one_hot(actions["agent_1"][1], [3])]
        )
        for index, agent in enumerate(env.possible_agents):
            assert step.reached.obs[agent][1].tolist() == np.float32(obs[index]).tolist()
            assert step.rewards[agent][1] == np.float32(rewards[index][0])
            assert step.infos[agent][1] == infos[index]
            assert (step.truncations[agent][1], step.terminations[agent][1]) == (dones[index], False)
    assert step.ended.all()


def length(env):
    return 1 + column(idle_steps(env, 40), lambda step: step.ended).index(True)


@pytest.mark.parametrize(("package", "lengths"), [("onpolicy", [25, 25]), ("offpolicy", [10, 25])])
def test_a_world_that_keeps_its_own_length_lasts_as_long_as_in_its_fork(build, tmp_path, package, lengths):
    file = copy_fork(tmp_path, package) / "envs/mpe/scenarios/simple_spread.py"
    edit(file, "world.world_length = args.episode_length", "pass")
    assert [length(build(f"{file}:Scenario", env_kwargs={"episode_length": n})) for n in (10, 30)] == lengths


def test_the_forks_own_builder_is_used_and_an_agent_that_is_done_plays_on(build, mpe):
    done = "lambda agent, world: agent is world.agents[0] or agent.state.p_pos[0] > 50"
    edit(mpe / "MPE_env.py", "scenario.observation", f"scenario.observation, {done}")
    for wind, steps, ends in [(20, 3, "terminations"), (0, 30, "truncations")]:
        env = build(f"{mpe}/scenarios/relay.py:Scenario", env_kwargs={"episode_length": 30, "wind": wind})
        env.reset(seed=0)
        played = random_steps(env, steps)
        assert column(played, lambda step: step.current.acting["agent_0"]) == [True] * steps
        assert [getattr(step, ends)["agent_0"][0] for step in played] == [False] * (steps - 1) + [True]


def test_a_class_outside_the_fork_is_named_by_file_or_module_or_given_itself(
    build, mpe, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    text = (mpe / "scenarios/simple_spread.py").read_text()
    (tmp_path / "outside.py").write_text(text.replace("class Scenario", "class Mine"))
    names = ["outside.py:Mine", "outside:Mine", "onpolicy.envs.mpe.scenarios.simple_spread:Scenario"]
    for scenario in (*names, load_reference(names[0])):
        env = build(scenario, env_kwargs={"num_agents": 4}, render=True)
        env.reset(seed=0)
        assert len(env.possible_agents) == 4 and env.spec.max_steps == 200 and not env.spec.stock_mpe
        assert not np.array_equal(env.render(0), env.render(1))


CURRICULUM = """
    level = 0

    def reset_world(self, world):
        self.level += 1
        super().reset_world(world)

    def state_dict(self):
        return {"level": self.level}

    def load_state_dict(self, state):
        self.level = state["level"]
"""


@pytest.mark.parametrize("reads_the_counter", [False, True])
def test_a_scenario_saves_its_state_and_only_a_loss_that_matters_is_reported(
    build, mpe, caplog, reads_the_counter
):
    file = mpe / "scenarios/relay.py"
    file.write_text(
        file.read_text()
        + CURRICULUM
        + "\n    def age(self, world):\n        return world.world_step\n" * reads_the_counter
    )
    first, second = (build(f"{file}:Scenario", env_kwargs={"episode_length": 2}) for _ in range(2))
    first.reset(seed=0)
    random_steps(first, 9)
    assert second.restore(first.snapshot())
    levels = [[method.__self__.level for method in env.get_attr("reset_callback")] for env in (first, second)]
    assert levels == [[6, 6]] * 2
    assert len(caplog.messages) == reads_the_counter and ("world_step" in caplog.text) == reads_the_counter


def test_arguments_that_are_missing_or_misspelt_are_named(mpe):
    name = f"{mpe}/scenarios/relay.py:Scenario"
    with pytest.raises(UsageError, match=r"'wordss'. Did you mean 'words'"):
        make_vec_env(name, env_kwargs={"wordss": 2})
    edit(mpe / "scenarios/relay.py", "args.wind", "args.breeze")
    with pytest.raises(EnvError, match=r"reads args.breeze. Give it as --set env.breeze=VALUE"):
        make_vec_env(name)


def test_openais_form_takes_its_options_and_the_env_beside_its_world(build, mpe, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    package = mpe.rename(tmp_path / "multiagent")
    (package / "MPE_env.py").unlink()
    edit(
        package / "environment.py",
        "world, world.world_length, done_callback",
        "world, None, lambda *_: False",
    )
    file = package / "scenarios/simple_spread.py"
    for old, new in [
        ("onpolicy.envs.mpe", "multiagent"),
        ("self, args", "self, n=2"),
        ("args.num_agents", "n"),
    ]:
        edit(file, old, new)
    edit(file, "world.world_length = args.episode_length", "pass")
    assert length(build(f"{file}:Scenario")) == 25
    env = build(f"{file}:Scenario", env_kwargs={"n": 3, "episode_length": 4})
    assert length(env) == 4 and len(env.possible_agents) == 3


class Lonely(simple_spread.Scenario):
    def reward(self, agent, world):
        return -float(np.abs(agent.state.p_pos).sum())


def lonely_by_hand():
    scenario = Lonely()
    return aec_to_parallel(SimpleEnv(scenario, scenario.make_world(2), max_cycles=3, local_ratio=0.5))


@pytest.mark.parametrize(
    ("scenario", "by_hand", "stock"),
    [
        (Lonely, lonely_by_hand, False),
        (
            "mpe2.simple_line.simple_line:Scenario",
            lambda: import_module("mpe2.simple_line_v2").parallel_env(N=2, max_cycles=3),
            True,
        ),
    ],
)
def test_mpe2s_form_runs_on_mpe2s_own_env(build, scenario, by_hand, stock):
    envs = build(scenario, env_kwargs={"N": 2, "max_cycles": 3}), build(by_hand)
    for env in envs:
        env.reset(seed=0)
    assert record(random_steps(envs[0], 4)) == record(random_steps(envs[1], 4))
    assert envs[0].spec.stock_mpe == stock
    with pytest.raises(UsageError, match="Unknown env option 'max_cycle'"):
        build(scenario, env_kwargs={"max_cycle": 3})


def test_a_world_with_no_physics_is_refused_with_the_ways_to_get_some():
    methods = dict.fromkeys(["make_world", "reset_world", "reward", "observation"], lambda *_: Namespace())
    with pytest.raises(MarlError, match=r"make_world\(\) returned a argparse.Namespace.*compiled-mpe"):
        make_vec_env(type("Scenario", (), methods))


class Counters:
    """A list env that takes numbers, and gives infos as OpenAI's do."""

    def __init__(self, **attributes):
        self.observation_space, self.action_space = [NUMBER] * 2, [spaces.Discrete(3)] * 2
        vars(self).update(attributes)

    def reset(self):
        return [[0], [0]]

    def step(self, actions):
        return [[0], [0]], [(5, 6, 7)[action] for action in actions], [False] * 2, {"n": [{"i": 0}, {"i": 1}]}


def test_a_list_env_can_ask_for_numbers_and_for_a_time_limit(build):
    env = build(Counters, env_kwargs={"discrete_action_input": True, "max_episode_steps": 2})
    first, last = idle_steps(env, 2)
    assert first.rewards["agent_1"].tolist() == [5, 5] and first.infos["agent_1"][0] == {"i": 1}
    assert not first.ended.any() and last.truncations["agent_0"].all()
    with pytest.raises(EnvError, match=r"one-hot actions. For numbers, set discrete_action_input = True"):
        idle_steps(build(Counters), 1)
