"""`marl eval` against other agents, and in envs with more or fewer of them."""

import json

import pytest

from marl_runtime import train
from marl_runtime.errors import MarlError, UsageError
from marl_runtime.experiments.evaluating import evaluate_run
from tests.experiments import toys
from tests.training.games import QUICK, Game


class Crowd(Game):
    """Agent i is paid for naming i, which only its id tells it; or with `cued`, for naming the cue."""

    def __init__(self, size=2, cued=False):
        super().__init__()
        self.possible_agents, self.cued = [f"bee_{number}" for number in range(size)], cued

    def rewards(self, actions):
        return {x: float(actions[x] == (self.cue if self.cued else int(x[-1]))) for x in actions}


def trained(home, **settings):
    return train(Crowd, out=home, steps=600, lr=0.03, eval_actions="greedy", **QUICK | settings)


def returns(run, **options):
    means = evaluate_run(run, **options).means
    return [value for name, value in means.items() if name.startswith("eval/return/bee")]


@pytest.fixture(scope="module")
def with_ids(tmp_path_factory):
    return trained(tmp_path_factory.mktemp("ids") / "run")


def test_a_policy_without_ids_plays_any_number(tmp_path):
    run = trained(tmp_path / "run", agent_id=False, env={"cued": True})
    assert returns(run, env_options={"size": 5}) == [1] * 5
    assert returns(run, env_options={"size": 1}) == [1]
    with pytest.raises(MarlError, match=r"run's options cued.*--drop-options"):
        evaluate_run(run, scenario=lambda: Crowd(3, True))
    assert returns(run, scenario=lambda: Crowd(3, True), drop_options=True) == [1] * 3


def test_the_ways_past_agent_ids_that_the_error_names_work(with_ids):
    more = {"env_options": {"size": 3}}
    with pytest.raises(UsageError, match=r"by an id.*agents\.bee_2\.source_agent=bee_0.*agent_id = false"):
        evaluate_run(with_ids, **more)
    assert returns(with_ids, agents={"bee_2": {"source_agent": "bee_0"}}, **more) == [1, 1, 0]
    assert returns(with_ids, agents={"bee_0": {"source_agent": "bee_1"}}) == [0, 1]
    scripted = {"bee_2": {"algo": "scripted", "function": lambda obs: 2}}
    assert returns(with_ids, agents=scripted, **more) == [1, 1, 1]
    assert evaluate_run(with_ids, agents=scripted, **more).change is None


def test_a_frozen_stand_in_plays_as_its_own_run_did(with_ids, tmp_path):
    untrained = train(Crowd, out=tmp_path / "run", steps=4, eval_actions="sampled", **QUICK)
    frozen = {"algo": "frozen", "source": untrained}
    kept, sampled = returns(with_ids, agents={"bee_1": frozen}, episodes=300, greedy=True)
    assert kept == 1 and sampled == pytest.approx(1 / 3, abs=0.1)
    assert returns(untrained, agents={"bee_*": frozen | {"source": with_ids}}) == [1, 1]


def test_a_scripted_stand_in_on_the_command_line(marl, relay_runs):
    settings = ["agents.listener.algo=scripted", f"agents.listener.function={toys.__file__}:flipped"]
    command = ["eval", relay_runs / "same", *(word for each in settings for word in ("--set", each))]
    printed = json.loads(marl(*command, "--json").stdout)
    assert (printed["eval/return/team"], printed["change"]["eval/return/team"]) == (0, -4)
    assert set(printed["intervals"].values()) == {None}
    assert "no interval" in marl(*command).stdout


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("agents.speaker.algo=mappo", "nothing is trained"),
        ("agents.speaker.algo=scripted", "'function' for agent 'speaker' is missing"),
        ("agents.speaker.lr=1", "'lr' cannot be set"),
        ("agents.speker.algo=random", "Did you mean 'speaker'"),
        ("agents.speaker.source_agent=listner", "Did you mean 'listener'"),
        ("agents.speaker.source=nowhere", "is not a run folder"),
        ("agents=3", "must be a table"),
    ],
)
def test_a_bad_stand_in_gets_one_clear_error(marl, relay_runs, setting, message):
    result = marl("eval", relay_runs / "same", "--set", setting)
    assert (result.exit_code, result.stdout) == (2, "")
    assert message in result.stderr
