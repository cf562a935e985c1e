import json

import numpy as np
import pytest

from marl_runtime import train
from marl_runtime.experiments.crossplay import crossplay
from marl_runtime.experiments.evaluating import evaluate_run, score
from marl_runtime.training.evaluation import Evaluation
from tests.experiments.toys import RELAY, same


def test_eval_repeats_the_runs_own_final_evaluation(marl, particle_run):
    printed = json.loads(marl("eval", particle_run.path, "--json").stdout)
    assert {name: printed[name] for name in particle_run.evaluation} == particle_run.evaluation
    assert printed["episodes"] == 30
    low, high = printed["intervals"]["eval/return/team"]
    assert low < printed["eval/return/team"] < high


@pytest.mark.parametrize("change", [{}, {"seed": 1}, {"env_options": {"max_cycles": 5}}])
def test_another_way_of_playing_gives_other_returns_repeatably(particle_run, change):
    change = change or {"greedy": not particle_run.greedy}
    scores = evaluate_run(particle_run, **change)
    assert scores == evaluate_run(particle_run, **change)
    assert scores.means["eval/return/mean"] != particle_run.evaluation["eval/return/mean"]


def test_intervals_are_students():
    # Agent a: mean 2, standard error 1/sqrt(3), and t(0.975, 2) = 4.3027. The team's sum never varies.
    scores = score(Evaluation(("a", "b"), np.array([[1.0, 9], [2, 8], [3, 7]]), np.ones(3)))
    assert scores.intervals["eval/return/a"] == pytest.approx((2 - 2.4841, 2 + 2.4841), abs=1e-4)
    assert scores.intervals["eval/return/team"] == (10, 10)


def test_json_holds_nothing_that_the_env_prints(marl, relay_runs, capfd):
    options = ["--set", "env.chatty=true", "--set", "env.prize=2", "--episodes", 1, "--json"]
    printed = json.loads(marl("eval", relay_runs / "same", *options).stdout)
    assert [printed[f"eval/return/{x}"] for x in ("speaker", "listener", "mean", "team")] == [2, 6, 4, 8]
    assert printed["intervals"]["eval/return/mean"] is None
    assert not capfd.readouterr().out


def test_a_random_speaker_leaves_the_listener_to_guess(marl, relay_runs):
    scores = evaluate_run(relay_runs / "same", episodes=400, random="speak*")
    low, high = scores.intervals["eval/return/speaker"]
    assert 0.4 < low < 0.5 < high < 0.6
    assert scores.change.means["eval/return/speaker"] == pytest.approx(
        scores.means["eval/return/speaker"] - 1
    )
    assert "change" in marl("eval", relay_runs / "same", "--random", "speaker").stdout


def test_opposite_conventions_fail_together(marl, relay_runs):
    printed = json.loads(marl("crossplay", relay_runs, "--json").stdout)
    assert (printed["runs"], printed["row_agents"]) == (["flipped", "same"], ["speaker"])
    assert printed["eval/return/team"] == [[4, 0], [0, 4]]
    assert "listener: 3.000 within a run, 0.000 across runs" in marl("crossplay", relay_runs).stdout


def test_rows_give_the_named_agents(relay_runs, tmp_path):
    agents = {"speaker": {"algo": "scripted", "function": same}, "listener": {"algo": "random"}}
    runs = [
        relay_runs / "same",
        train(RELAY, out=tmp_path / "deaf", steps=1, agents=agents, workers=0, quiet=True),
    ]
    by_speaker = crossplay(runs, agents="speaker").returns(["speaker"])
    assert by_speaker[1, 0] == 1 > by_speaker[0, 1]
    assert (crossplay(runs, agents="listener").returns(["speaker"]) == by_speaker.T).all()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("eval {relay}", "is not a run folder"),
        ("eval {relay}/same --random speker", "Did you mean 'speaker'"),
        ("eval {relay}/same --episodes 1000000000", "from 1 to 1,000,000"),
        ("eval {relay}/same --which worst", "'last' and its 'best'"),
        ("eval {relay}/same --set lr=1", "only --set env.KEY=VALUE"),
        ("eval {particles} --set env.continuous_actions=true", "was trained with the action space"),
        ("crossplay {relay}/same {relay}/same", "from 2 to 100 different runs"),
        ("crossplay {relay} {particles}", "must play one env"),
        ("crossplay {relay} --agents *", "leaves none"),
        ("render {relay}/same --out film.mp4", "must end in .gif"),
        ("export {relay}/same", "has a network"),
    ],
)
def test_bad_input_gets_one_clear_error(marl, relay_runs, particle_run, arguments, message):
    result = marl(*(word.format(relay=relay_runs, particles=particle_run.path) for word in arguments.split()))
    assert (result.exit_code, result.stdout) == (2, "")
    assert message in result.stderr


def test_crossplay_does_not_play_a_run_inside_the_wrapper_of_another(marl, relay_runs, tmp_path):
    settings = {"algo": "random", "steps": 4, "num_envs": 2, "workers": 0, "quiet": True}
    train(RELAY, out=tmp_path, wrapper="marl_runtime.envs.wrappers:EpisodeStatistics", **settings)
    result = marl("crossplay", relay_runs / "same", tmp_path)
    assert result.exit_code == 2 and "has the wrapper none" in " ".join(result.stderr.split())
