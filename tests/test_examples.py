"""Each example in scenarios/ is short, uses only documented names, resumes exactly and runs in a sweep."""

import ast
import re
from contextlib import chdir
from pathlib import Path

import pytest
import tomli_w

from marl_runtime import resume, train
from marl_runtime.experiments.sweeps import run_sweep
from marl_runtime.references.loading import load_reference
from tests.training.runs import OFF_POLICY, ON_POLICY, SHORT, SPEAKER_LISTENER, contents, learned_by, lines_of
from tests.training.test_resume import stopped_run

ROOT = Path(__file__).parent.parent
HOME = (ROOT / "scenarios").as_posix()
COMMON = SHORT | {"scenario": SPEAKER_LISTENER, "log_interval": 4, "eval_interval": 100, "threads": 1}
# By file: the settings that use it, and what the last line of its log must show.
EXAMPLES = {
    "auxiliary_loss": (
        ON_POLICY | {"algo": f"{HOME}/auxiliary_loss.py:RewardPredictingPPO", "aux_coef": 0.3},
        lambda line: line["train/speaker_0/aux_loss"] > 0,
    ),
    "custom_critic": (
        {"algo": "mappo", "critic": f"{HOME}/custom_critic.py:Residual", "residual_blocks": 1} | ON_POLICY,
        lambda line: saved_weights("blocks.0.") and not saved_weights("blocks.1."),
    ),
    "custom_critic.attention": (
        ON_POLICY | {"critic": f"{HOME}/custom_critic.py:SelfAttention"},
        lambda line: saved_weights("self_attn"),
    ),
    "custom_mixer": (
        OFF_POLICY | {"algo": "qmix", "mixer": f"{HOME}/custom_mixer.py:WeightedSum", "temperature": 2.0},
        lambda line: saved_weights("from_state"),
    ),
    "intrinsic_reward": (
        ON_POLICY | {"algo": f"{HOME}/intrinsic_reward.py:CuriousPPO", "bonus": 0.5},
        lambda line: line["train/speaker_0/novelty"] > 0,
    ),
    "reinforce": (
        {"algo": f"{HOME}/reinforce.py:Reinforce", "hidden": [8], "rnn": "gru", "horizon": 10},
        lambda line: line["train/speaker_0/entropy"] > 0,
    ),
    "curriculum": (
        ON_POLICY
        | {"scenario": f"{HOME}/curriculum.py:Corridor", "callbacks": [f"{HOME}/curriculum.py:Curriculum"]}
        | {"callback_options": {"Curriculum": {"threshold": 0.25}}},
        lambda line: line["curriculum/doors"] > 2 and line["eval/info/success"] == 0,
    ),
    "early_stopping": (
        ON_POLICY
        | {"callbacks": [f"{HOME}/early_stopping.py:EarlyStopping"]}
        | {"callback_options": {"EarlyStopping": {"patience": 2, "least_gain": 1000}}},
        lambda line: (line["step"], line["early_stopping/waited"]) == (300, 2),
    ),
    "optuna_search": (
        ON_POLICY | {"callbacks": [f"{HOME}/optuna_search.py:Pruning"]},
        lambda line: line["step"] == 400 and Path("optuna.log").exists(),
    ),
}


def saved_weights(name):
    """Whether a learner of the run in the working directory has a weight with `name` in its key."""
    return name in repr(learned_by("run")["learners"])


@pytest.fixture(scope="module")
def swept(tmp_path_factory):
    """One sweep for all the examples. Running it again finds every run finished."""
    folder = tmp_path_factory.mktemp("examples")
    rows = [{"name": name} | settings for name, (settings, _) in EXAMPLES.items()]
    (folder / "all.toml").write_text(tomli_w.dumps(COMMON | {"grid": {"example": rows}}), "utf-8")
    with chdir(folder):
        runs = run_sweep("all.toml", cores=1, quiet=True)
        before = contents(runs[0].parent)
        run_sweep("all.toml", cores=1, quiet=True)
    assert contents(runs[0].parent) == before
    return dict(zip(EXAMPLES, runs, strict=True))


@pytest.mark.parametrize("name", EXAMPLES)
def test_an_example_trains_alike_in_a_sweep_and_across_a_resume(name, swept, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    settings, has_worked = EXAMPLES[name]
    run = resume(stopped_run(tmp_path / "run", **COMMON | settings), quiet=True)
    assert has_worked(lines_of(run)[-1])
    assert (learned_by(run), lines_of(run)) == (learned_by(swept[name]), lines_of(swept[name]))


@pytest.mark.parametrize("name", EXAMPLES)
def test_an_example_is_short_and_imports_only_documented_names(name):
    source = Path(HOME, name).with_suffix(".py").read_text("utf-8")
    manual = "\n".join(page.read_text("utf-8") for page in ROOT.glob("docs/*.md"))
    assert len(source.splitlines()) < 60
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.ImportFrom) and node.module.startswith("marl_runtime"):
            for word in (node.module, *(alias.name for alias in node.names)):
                assert re.search(rf"\b{re.escape(word)}\b", manual), word


def test_the_search_prunes_a_run_that_falls_behind(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    search, pruning = (load_reference(f"{HOME}/optuna_search.py:{name}") for name in ("search", "Pruning"))
    settings = COMMON | ON_POLICY | {"steps": 80, "eval_interval": 40, "log_interval": 40}
    study = search(trials=3, **settings)
    # Returns are negative, so longer episodes earn less.
    behind = train(callbacks=[pruning], env={"max_cycles": 200}, quiet=True, **settings)
    assert [trial.state.name for trial in study.trials] == ["COMPLETE"] * 3 + ["PRUNED"]
    assert (behind.steps, behind.stopped_early) == (40, True)
