import tomllib

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from marl_runtime.experiments.outputs import file_names
from marl_runtime.experiments.sweeps.grid import read_grid
from marl_runtime.experiments.sweeps.jobs import plan_jobs
from tests.experiments.toys import RELAY

HEAD = f"scenario = '{RELAY}'\n"


@pytest.fixture
def jobs(tmp_path):
    def planned(text, name="sweep.toml"):
        path = tmp_path / name
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(text.encode())
        return {job.name: job for job in plan_jobs(read_grid(path), tmp_path / "out")}

    return planned


def test_any_setting_varies_and_seeds_change_slowest(jobs):
    found = jobs(HEAD + '[grid]\n"agents.speaker.lr" = [0.1, 0.2]\nseed = [4, 5]\nenv.prize = [7]')
    assert list(found) == [
        f"agents.speaker.lr={lr},env.prize=7,seed={seed}" for seed in (4, 5) for lr in (0.1, 0.2)
    ]
    last = found.popitem()[1].resolved
    assert (last["seed"], last["env.prize"]) == ("5", "7")
    assert last["lr"].startswith("speaker: 0.2, listener: 0.00")


def test_an_agents_table_wins_over_a_varied_default(jobs):
    found = jobs(HEAD + '[agents.speaker]\nalgo = "random"\n[grid]\nalgo = ["ippo", "iql"]')
    assert [job.resolved["algo"] for job in found.values()] == [
        "speaker: random, listener: ippo",
        "speaker: random, listener: iql",
    ]


def test_a_varied_algorithm_replaces_what_spells_out_the_files_own(jobs):
    found = jobs(HEAD + 'algo = "mappo"\nrnn = "none"\n[grid]\nalgo = ["mappo", "rmappo"]')
    assert [job.resolved["rnn"] for job in found.values()] == ["none", "gru"]


def test_settings_that_go_together_form_one_axis(jobs):
    axis = (
        '[[grid.method]]\nname = "long"\nalgo = "iql"\nsteps = 9\n[[grid.method]]\nalgo = "ippo"\nclip = 0.3'
    )
    found = {name: (job.resolved["algo"], job.resolved["steps"]) for name, job in jobs(HEAD + axis).items()}
    assert found == {"method=long": ("iql", "9"), "algo=ippo,clip=0.3": ("ippo", "1000000")}


def test_a_file_as_people_save_it_gives_the_same_runs(jobs, tmp_path):
    for folder in ("clean", "mes données 2"):
        (tmp_path / folder).mkdir()
        (tmp_path / folder / "env.py").write_text("from tests.experiments.toys import Relay")
    head = 'scenario = "env.py:Relay"\n[grid]\n'
    clean = jobs(head + 'algo = ["mappo"]\nsteps = [2000000]\nseed = [1]', "clean/a.toml")
    text = "\ufeff" + head + 'seed = [1]\nsteps = [2e6]\nalgo = ["MAPPO"]\n'
    typed = jobs(text.replace("\n", "\r\n"), "mes données 2/a b.toml")
    assert list(clean) == list(typed) == ["algo=mappo,steps=2000000,seed=1"]
    (one,), (other,) = clean.values(), typed.values()
    assert other.resolved == one.resolved | {"scenario": f"{tmp_path}/mes données 2/env.py:Relay"}


@pytest.mark.parametrize(
    ("setting", "cores", "workers"),
    [
        ("", 1, 0),
        ('workers = "auto"', 1, 0),
        ("timeout = 5", 1, 1),
        ("workers = 3", 3, 3),
        ("threads = 2", 2, 0),
    ],
)
def test_a_run_takes_one_core_unless_the_file_asks(jobs, setting, cores, workers):
    (job,) = jobs(f"{HEAD}{setting}\n[grid]\nseed = [0]").values()
    assert (job.cores, job.config.run.workers) == (cores, workers)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "needs a [grid]"),
        ("[grid]\nseed = [0\n\nlr = 1", "line 5"),
        ("[grid]\nseed = 3", "takes a list"),
        ("[grid]\nseed = []", "takes a list"),
        ("[grid]\nseeds = [0, 1]", "Did you mean 'seed'"),
        ("[grid]\nhidden = [64, 64]", "its own brackets"),
        ("[grid]\nlr = [0.1, -1]", "lr = -1"),
        ('[grid]\nalgo = ["mappo", "mapo"]', "Did you mean 'mappo'"),
        ("[grid]\nagents.speker.lr = [0.1]", "Did you mean 'speaker'"),
        ('tau = 0.1\n[grid]\nalgo = ["maddpg", "mappo"]', "not a setting of mappo"),
        ('[agents."*"]\nlr = 0.5\n[grid]\nlr = [0.1, 0.2]', "would be the same run"),
        ("[grid]\nlr = [0.1]\nmethod = [{lr = 0.2}]", "Two axes"),
        ('[grid]\n"env.prize" = [1]\nenv.prize = [2]', "Two axes of [grid] set env.prize"),
        (
            "[grid]\n" + "".join(f"{k} = {[*range(100)]}\n" for k in "abc"),
            "1,000,000 runs, but a sweep takes at most 10,000",
        ),
    ],
    ids=lambda text: text[-24:],
)
def test_a_bad_file_is_refused_before_anything_is_written(marl, tmp_path, text, message):
    (tmp_path / "sweep.toml").write_text(HEAD + text)
    result = marl("sweep", tmp_path / "sweep.toml", "--out", tmp_path / "out")
    assert result.exit_code == 2
    assert message in result.stderr
    assert not (tmp_path / "out").exists()


def test_the_example_file_is_sound(marl, tmp_path, pytestconfig):
    path = pytestconfig.rootpath / "scenarios/sweep.toml"
    result = marl("sweep", path, "--dry-run", "--out", tmp_path / "out")
    assert "0 of 12 runs" in result.stdout
    assert "slurm" in tomllib.loads(path.read_text())
    assert not (tmp_path / "out").exists()


@settings(derandomize=True, max_examples=100)
@given(st.sets(st.text("aA./\\-=é$ \n\0") | st.text(min_size=100, max_size=300), max_size=6))
def test_any_texts_give_distinct_harmless_file_names(texts):
    names = file_names(texts).values()
    assert len({name.casefold() for name in names}) == len(texts)
    for name in names:
        assert 0 < len(name.encode()) < 200
        assert name[0] not in ".-="
        assert not set(name) & set("/\\$ \n\0")
