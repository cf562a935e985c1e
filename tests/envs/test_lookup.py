"""Every way of naming a scenario."""

import sys
from importlib import import_module
from pathlib import Path

import numpy as np
import pettingzoo
import pytest
from pettingzoo.env_registry.spec import EnvSpec

from marl_runtime import make_vec_env, mpe
from marl_runtime.errors import UsageError
from marl_runtime.references.loading import absolute_reference, load_reference
from tests.envs.playing import idle_steps, random_steps, record
from tests.envs.toys import Clock


@pytest.mark.parametrize("compiled", [None, False])
@pytest.mark.parametrize(
    "name",
    ["mpe/simple_spread", "mpe/simple_spread-v4", "simple_spread_v4", "simple_spread", " simple_spread\n"],
)
def test_names_of_an_mpe_scenario(build, name, compiled):
    env = build(name, compiled=compiled, env_kwargs={"N": 2})
    assert env.possible_agents == ["agent_0", "agent_1"] and env.spec.compiled == (compiled is None)


def test_an_option_that_is_not_compiled_falls_back_with_one_warning(build, caplog):
    assert not build("simple_spread", env_kwargs={"benchmark_data": True}).spec.compiled
    assert ["benchmark_data" in entry.getMessage() for entry in caplog.records] == [True]
    with pytest.raises(UsageError, match="benchmark_data"):
        make_vec_env("simple_spread", compiled=True, env_kwargs={"benchmark_data": True})


def speaker_listener_scenario():
    return mpe.find_scenario("mpe/simple_speaker_listener")()


@pytest.mark.parametrize("compiled", [None, False])
@pytest.mark.parametrize("scenario", ["mpe_original/simple_speaker_listener", speaker_listener_scenario])
def test_scenarios_with_no_twin_in_mpe2_run_either_way(build, scenario, compiled):
    env = build(scenario, compiled=compiled, render=True)
    assert env.spec.compiled == (compiled is None)
    assert idle_steps(env, 1)[0].current.obs["listener_0"].shape == (2, 11)
    assert env.render(1).ndim == 3


def test_a_file_is_found_by_workers_with_its_neighbours(make, tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    folder = tmp_path / "my envs"
    folder.mkdir()
    (folder / "neighbour_of_env.py").write_text("from tests.envs.toys import Clock")
    text = "from neighbour_of_env import Clock\r\ndef make(limit):\r\n    return Clock(limit=limit)\r\n"
    (folder / "env.py").write_text(text, encoding="utf-8-sig")
    monkeypatch.chdir(tmp_path)
    env = make("my envs/env.py:make", env_kwargs={"limit": 2})
    assert idle_steps(env, 2)[-1].ended.all()
    with pytest.raises(UsageError, match="Did you mean 'limit'"):
        make("my envs/env.py:make", env_kwargs={"limt": 2})


def test_an_entry_point_and_a_module_reference(build, tmp_path, monkeypatch):
    info = tmp_path / "clocks-1.0.dist-info"
    info.mkdir()
    (info / "METADATA").write_text("Name: clocks\nVersion: 1.0\n")
    (info / "entry_points.txt").write_text("[marl_runtime.scenarios]\nsimple_tag = tests.envs.toys:Clock\n")
    monkeypatch.syspath_prepend(tmp_path)
    assert build("simple_tag").possible_agents == build("tests.envs.toys:Clock").possible_agents == ["a", "b"]


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("mpe/simple_sprad", "Did you mean 'mpe/simple_spread'"),
        ("simple_spread_v3", "Did you mean 'simple_spread-v4'"),
        ("tiktaktoe", "Did you mean 'tictactoe'"),
        ("gym:lbforaging:Foraging-8x8-2p-2f", "Did you mean 'Foraging-8x8-2p-2f-v3'"),
        ("gym:gymnasium:CartPole-v1", "needs Tuple"),
        ("gym:lbforaging", "gym:module:ID"),
        ("missing.py:make", "Cannot read .*missing.py"),
        ("scenarios/nim.py", "scenarios/nim.py:make"),
        ("scenarios/nim.py:mak", "Did you mean 'make'"),
        ("no_such_module:make", "No module named 'no_such_module'"),
    ],
)
def test_a_wrong_name_gets_the_nearest_right_one(name, message):
    with pytest.raises(UsageError, match=message):
        make_vec_env(name)


def test_a_file_is_run_once_per_version_and_its_errors_have_a_line(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    file = tmp_path / "code.py"
    file.write_text("value = [1]")
    assert load_reference(f"{file}:value") is load_reference(f"{file}:value")
    file.write_text("value = [2]")
    assert load_reference(f"{file}:value") == [2]
    file.write_text("\nvalue = 1 / 0")
    with pytest.raises(UsageError, match=r"ZeroDivisionError.*code.py, line 2"):
        load_reference(f"{file}:value")


def test_only_file_references_are_made_absolute():
    base = Path("/projects/one")
    assert absolute_reference("../env.py:make", base) == "/projects/env.py:make"
    for text in (
        "/elsewhere/env.py:make",
        "package.module:make",
        "mpe/simple",
        "gym:rware:rware-tiny-2ag-v2",
    ):
        assert absolute_reference(text, base) == text


@pytest.mark.parametrize(
    "scenario", ["simple_speaker_listener", "mpe2.simple_v3:parallel_env", "scenarios/minefield.py:make"]
)
def test_rendering_needs_no_screen_and_changes_nothing(make, build, scenario, monkeypatch):
    monkeypatch.delenv("DISPLAY", raising=False)
    watched, unwatched = make(scenario, compiled=False, render=True), build(scenario, compiled=False)
    for env in (watched, unwatched):
        env.reset(seed=0)
    pictures = [watched.render(index) for index in (0, 1)]
    assert pictures[0].dtype == np.uint8 and pictures[0].shape[2] == 3
    assert not np.array_equal(*pictures)
    assert record(random_steps(watched, 3)) == record(random_steps(unwatched, 3))
    unwatched.close()
    assert watched.render().shape == pictures[0].shape


def simple():
    return Clock()


@pytest.mark.parametrize("compiled", [None, False])
@pytest.mark.parametrize(
    ("scenario", "stock"),
    [
        ("simple_speaker_listener", True),
        ("mpe_original/simple_speaker_listener", True),
        ("mpe2.simple_v3:env", True),
        (speaker_listener_scenario, False),
        (simple, False),
    ],
)
def test_only_the_mpes_own_scenarios_count_as_stock(build, scenario, stock, compiled):
    assert build(scenario, compiled=compiled).spec.stock_mpe == stock


@pytest.fixture
def register(monkeypatch):
    """Registers a PettingZoo id for one test."""
    import_module("mpe2")

    def add(env_id, factory, registry=pettingzoo.parallel_registry, **options):
        monkeypatch.setitem(registry, env_id, EnvSpec(env_id, factory, options))

    return add


@pytest.mark.parametrize("compiled", [None, False])
@pytest.mark.parametrize(
    ("env_id", "name"),
    [
        ("simple_tag-v0", "simple_tag"),
        ("mpe/simple_tag-v9", "mpe/simple_tag"),
        ("mpe/simple-v3", "simple_v3"),
    ],
)
def test_a_registered_id_wins_over_the_compiled_scenario(build, register, env_id, name, compiled):
    register(env_id, Clock)
    assert build(name, compiled=compiled).possible_agents == ["a", "b"]
    assert build("simple_tag_v4").spec.compiled


def test_options_registered_with_mpe2s_own_factory_hold(build, register):
    register("mpe/simple_spread-v4", import_module("mpe2.simple_spread_v4").parallel_env, N=2)
    assert len(build("simple_spread").possible_agents) == 2


def test_each_copy_gets_its_own_registered_options(build, register):
    def growing(limits):
        limits.append(1)
        return Clock(limit=len(limits))

    register("clock-v0", growing, limits=[1])
    assert build("clock").get_attr("limit") == [2, 2]
