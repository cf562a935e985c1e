"""Someone else's run runs none of their code. The code here only leaves a file called RAN."""

import json
import shutil
import tomllib
from pathlib import Path

import pytest
import tomli_w
from typer.testing import CliRunner

from marl_runtime import load_policy, resume, train
from marl_runtime.cli.main import app
from marl_runtime.cli.marlbenchmark.render import main as render_mpe
from marl_runtime.cli.marlbenchmark.train import main as train_mpe
from marl_runtime.errors import MarlError, UsageError
from marl_runtime.experiments.evaluating import evaluate_run
from tests.projects import own_imports, write  # noqa: F401
from tests.training.games import QUICK

pytestmark = pytest.mark.usefixtures("own_imports")

GAME = "from tests.training.games import Game\nfrom torch import nn\nclass Encoder(nn.Embedding):\n"
GAME += "    def __init__(self, space): super().__init__(3, 4)\n"
MARKING = "open('RAN', 'w').close()\n" + GAME
SHORT = QUICK | {"steps": 8, "eval_episodes": 1}
MINE = ["train", "mine.py:Game", "--steps", "8", "--set", "workers=0", "--dry-run"]


def marl(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    monkeypatch.chdir(write(tmp_path, {"mine.py": GAME, "theirs.py": GAME}))
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "data"))


@pytest.fixture
def download():
    """A run of someone else's, who has their own trust store."""
    run = train("theirs.py:Game", out="download", encoder="theirs.py:Encoder", **SHORT).path
    shutil.rmtree("data")
    Path("theirs.py").write_text(MARKING)
    return run


def edit(path, change):
    parse, dump = (json.loads, json.dumps) if path.suffix == ".json" else (tomllib.loads, tomli_w.dumps)
    document = parse(path.read_text())
    change(document)
    path.write_text(dump(document))


def test_every_way_in_stops_and_lists_the_names(download):
    shutil.copytree(download, "second")
    commands = [[name, download] for name in ("eval", "render", "export", "resume")]
    commands += [["crossplay", download, "second"], ["train", "--config", download / "config.toml"]]
    commands += [["sweep", download / "config.toml"], ["eval", download, "--set", "scenario=mine.py:Game"]]
    commands += [
        [*MINE, "--set", "init_from=download"],
        [*MINE, "--algo", "frozen", "--set", "source=download"],
    ]
    for command in commands:
        result = marl(*command)
        assert result.exit_code == 2 and "encoder = '../theirs.py:Encoder'" in result.stderr, command
        assert "--trust" in result.stderr
    with pytest.raises(UsageError, match=r"scenario = '../theirs.py:Game'"):
        load_policy(download)
    assert marl("report", download).exit_code == 0 and not Path("RAN").exists()


def test_the_marlbenchmark_commands_stop_too(download, capsys):
    (download / "flags.json").write_text('{"algorithm_name": "mappo"}')
    start = ["--algorithm_name", "mappo", "--scenario_name", "mine.py:Game", "--use_wandb", "--dry_run"]
    calls = [(train_mpe, ["--resume", "download"]), (train_mpe, [*start, "--model_dir", "download"])]
    calls += [
        (train_mpe, [*start, "--config", "download/config.toml"]),
        (render_mpe, ["--model_dir", "download"]),
    ]
    for main, words in calls:
        with pytest.raises(SystemExit):
            main(words)
        assert "--trust" in capsys.readouterr().err and not Path("RAN").exists()
    render_mpe(["--model_dir", "download", "--trust"])
    assert Path("RAN").exists()


def test_trust_holds_for_one_command_and_a_resume_makes_the_run_ones_own(download):
    assert marl("eval", download, "--trust").exit_code == 0 and Path("RAN").exists()
    assert marl(*MINE, "--algo", "frozen", "--set", "source=download", "--trust").exit_code == 0
    assert load_policy(download, trust=True).agents == ["a", "b"]
    assert marl("eval", download).exit_code == 2
    resume(download, trust=True, accept_code_changes=True, quiet=True)
    assert marl("eval", download).exit_code == 0


def test_a_built_in_scenario_or_ones_own_given_anew_needs_nothing():
    built_in = train("mpe/simple", out="built-in", **SHORT)
    named = train("theirs.py:Game", out="named", **SHORT)
    shutil.rmtree("data")
    Path("theirs.py").write_text(MARKING)
    assert evaluate_run(built_in).means == built_in.evaluation
    assert evaluate_run(named, scenario="mine.py:Game").means == named.evaluation and not Path("RAN").exists()


EDITS = {
    "scenario": ("config.toml", lambda x: x.update(scenario="../theirs.py:Game")),
    "gym": ("config.toml", lambda x: x.update(scenario="gym:theirs:Game-v0")),
    "wrapper": ("config.toml", lambda x: x.update(wrapper="theirs:Game")),
    "table": ("config.toml", lambda x: x.update(agents={"a": {"encoder": "theirs.py:Encoder"}})),
    "literal": ("config.toml", lambda x: x.update(wrapper={"python": "'theirs:Game'"})),
    "options": (
        "config.toml",
        lambda x: x.update(scenario="builtins:open", env={"file": "RAN", "mode": "w"}),
    ),
    "network": ("run.json", lambda x: x["members"][0]["policy"]["network"].update(encoder="theirs:Encoder")),
    "function": (
        "run.json",
        lambda x: x["members"][0].update(
            policy=None, settings={"algo": "scripted", "function": "theirs:Game"}
        ),
    ),
}


@pytest.mark.parametrize("scenario", ["mine.py:Game", "mpe/simple"])
def test_no_edit_of_ones_own_run_gets_code_run(scenario):
    own = train(scenario, out="own", **SHORT)
    Path("theirs.py").write_text(MARKING)
    for name, (file, change) in EDITS.items():
        edit(shutil.copytree(own, name) / Path(file), change)
        for opening in (evaluate_run, resume):
            with pytest.raises(MarlError):
                opening(name)
            assert not Path("RAN").exists(), name


@pytest.mark.parametrize(
    "change",
    [
        lambda x: x["env"].update(pay=2.0),
        lambda x: x["origin"].update(folder="/elsewhere/run"),
        lambda x: x["origin"].update(modules=["mine.py"]),
        lambda x: x["origin"].update(id="0"),
        lambda x: x.pop("origin"),
    ],
)
def test_an_edit_of_what_the_code_is_given_or_where_it_is_found_ends_the_trust(change):
    run = train("mine.py:Game", out="own", **SHORT).path
    edit(run / "config.toml", lambda x: x.update(eval_episodes=2))
    assert evaluate_run(run).episodes == 2
    edit(run / "config.toml", change)
    with pytest.raises(UsageError, match="--trust"):
        evaluate_run(run)


def test_code_inside_a_run_folder_counts_among_its_files(monkeypatch):
    run = train("mine.py:Game", out="own", **SHORT).path.resolve()
    resume(run, scenario=f"{shutil.copy('mine.py', run)}:Game", quiet=True)
    evaluate_run(run)
    write(run, {"mine.py": MARKING})
    with pytest.raises(UsageError, match="--trust"):
        evaluate_run(run)


def test_links_in_a_run_lead_neither_to_other_code_nor_to_writes_outside_it():
    run = train("mine.py:Game", out="own", **SHORT).path
    write(run, {"mine.py": MARKING, "inner/config.toml": (run / "config.toml").read_text()})
    links = {"config.toml": "inner/config.toml", "metrics.jsonl": "../notes", "run.json.partial": "../notes"}
    for name, target in links.items():
        (run / name).unlink(missing_ok=True)
        (run / name).symlink_to(target)
    Path("notes").write_text("kept")
    evaluate_run(run), train(config=run / "config.toml", dry_run=True), resume(run, steps=16, quiet=True)
    assert not Path("RAN").exists() and Path("notes").read_text() == "kept"


def test_a_store_that_cannot_be_written_costs_no_run(caplog):
    Path("data").touch()
    assert train("mine.py:Game", out="own", **SHORT).steps == 8 and "will need --trust" in caplog.text
