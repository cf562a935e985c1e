"""Self-play, and the standings of competitive games."""

import json

import numpy as np
import pytest
import torch

from marl_runtime import Callback, load_policy, make_vec_env, resume, train
from marl_runtime.config.layers import make_config
from marl_runtime.config.plan import make_plan
from marl_runtime.config.resolving import resolve_agents
from marl_runtime.errors import UsageError
from marl_runtime.experiments.crossplay import crossplay
from marl_runtime.experiments.evaluating import evaluate_run
from marl_runtime.learners.on_policy.ppo import PPO
from marl_runtime.runs.saved_team import load_team
from marl_runtime.training.building import build_team
from marl_runtime.training.competition.pool import Pool
from marl_runtime.training.competition.ratings import Comparison, compare, outcome_rates, performance_rating
from marl_runtime.training.competition.self_play import chances
from tests.training.games import QUICK, Game, RockPaperScissors
from tests.training.runs import OFF_POLICY, ON_POLICY, comparable, learned_by, lines_of, short_run
from tests.training.test_resume import stopped_run

NIM, TAG = "scenarios/nim.py:make", "mpe/simple_tag"
POOL = {"self_play": True, "past_share": 0.6, "pool_size": 3, "snapshot_interval": 20}


class Duel(Game):
    """Each side scores by naming the cue, and the other pays for it. Actions come back as infos."""

    def rewards(self, actions):
        self.taken = actions
        lead = float(actions["a"] == self.cue) - float(actions["b"] == self.cue)
        return {"a": lead, "b": -lead}

    def infos(self):
        return {agent: {"taken": int(getattr(self, "taken", {}).get(agent, 0))} for agent in "ab"}


class Crew(Duel):
    """Two against one, and nobody is ever paid."""

    possible_agents = ["red_0", "red_1", "blue_0"]  # noqa: RUF012

    def rewards(self, actions):
        return dict.fromkeys(actions, 0.0)

    def infos(self):
        return {agent: {} for agent in self.possible_agents}


def test_a_rating_is_elos():
    assert compare(np.array([1.0, 2]), np.array([0.0, 1, 2, 3]), 7) == pytest.approx((7, 0.5, 8 / 3))
    # Ten wins to each loss are 400 points.
    assert performance_rating([Comparison(100, 10 / 11, 1e9)]) == pytest.approx(500, abs=0.1)
    assert performance_rating([Comparison(0, 0.75, 50), Comparison(200, 0.25, 50)]) == pytest.approx(100)
    # With the one added draw, 5 wins in 5 are 11 to 1.
    assert performance_rating([Comparison(0, 1, 5)]) == pytest.approx(400 * np.log10(11), abs=0.1)


def test_a_side_wins_by_earning_more_than_every_other():
    returns = {"a": np.array([3.0, 1, 1, 0]), "b": np.array([0.0, 1, 0, 0]), "c": np.array([2.0, 0, 2, 0])}
    assert outcome_rates(returns, "a") == {"win_rate": 0.25, "draw_rate": 0.5, "loss_rate": 0.25}


def test_the_hardest_snapshots_are_met_most():
    assert chances(np.array([5.0, -3, np.nan])) == pytest.approx(np.array([2, 3, 6]) / 11)


def test_the_pool_is_bounded_and_spread_and_holds_copies():
    spec = make_vec_env("mpe/simple_speaker_listener").spec
    rules = make_config({"scenario": "", "model": "attention", "hidden": [8], "rnn": "gru"}).rules
    team = build_team(resolve_agents(rules, spec), spec)
    pool, before = Pool(team, 4, torch.device("cpu")), comparable(team.weights())
    for step in range(1, 13):
        pool.add(step, False, in_use=[1])
    assert (steps := list(pool.snapshots))[::3] == [1, 12] and np.diff(steps).max() <= 5
    for group in team.groups:
        for parameter in (*group.policy.parameters(), *group.team_model.parameters()):
            parameter.data += 1
    assert all(comparable(x.weights()) == before and len(x.linked()) == 1 for x in pool.snapshots.values())


class Witness(Callback):
    """Compares what the env was given with what each learner stored as its own."""

    def on_start(self, run):
        self.own, self.past = [], []

    def on_step(self, run, step):
        (learner,) = run.learners
        *_, observed, actions = learner._taken[:2] if isinstance(learner, PPO) else learner._taken
        for slot, agent in enumerate("ab"):
            acting = observed.acting[:, slot].numpy()
            same = actions[0][:, slot, 0].numpy() == [info["taken"] for info in step.infos[agent]]
            self.own, self.past = [*self.own, *same[acting]], [*self.past, *same[~acting]]
            assert not step.rewards[agent][~acting].any()


@pytest.mark.parametrize("settings", [ON_POLICY, OFF_POLICY | {"algo": "masac"}])
def test_a_learner_takes_for_its_own_only_the_actions_that_it_chose(tmp_path, settings):
    short_run(tmp_path, Duel, env={"length": 2}, callbacks=[witness := Witness()], **POOL | settings)
    assert all(witness.own)
    assert len(witness.past) / 400 == pytest.approx(0.6, abs=0.15) and np.mean(witness.past) < 0.6


@pytest.mark.parametrize(
    ("scenario", "settings"),
    [(NIM, ON_POLICY | {"algo": "rmappo"}), (TAG, OFF_POLICY | {"algo": "rqmix", "env": {"max_cycles": 6}})],
)
def test_self_play_resumes_exactly(tmp_path, scenario, settings):
    settings = settings | POOL | {"eval_interval": 100}
    whole = short_run(tmp_path / "whole", scenario, log_interval=4, **settings)
    resumed = resume(stopped_run(tmp_path / "stopped", scenario, **settings), quiet=True)
    assert (learned_by(resumed), lines_of(resumed)) == (learned_by(whole), lines_of(whole))
    assert comparable(load_team(resumed, "best").weights()) == comparable(load_team(whole, "best").weights())
    assert resumed.standings == whole.standings != {}


@pytest.mark.thorough
def test_the_magnet_damps_cycling(tmp_path):
    class Farthest(Callback):
        distance = 0.0

        def on_update(self, run):
            policy = run.team.groups[0].policy
            if run.step > 3000:
                chances = policy.decide(policy.embed([torch.zeros(1, 1, 2)]), None).softmax(-1)
                self.distance = max(self.distance, float((chances - 1 / 3).abs().max().detach()))

    settings = QUICK | {"num_envs": 50, "rollout_length": 4, "steps": 12_000, "eval_episodes": 0, "lr": 0.01}
    settings |= {"entropy_coef": 0, "lr_decay": False, "minibatches": 1, "epochs": 2}
    free, pulled = Farthest(), Farthest()
    train(RockPaperScissors, out=tmp_path / "free", callbacks=[free], **settings)
    train(RockPaperScissors, out=tmp_path / "pulled", callbacks=[pulled], magnet_coef=1.0, **settings)
    assert pulled.distance < 0.2 < 0.3 < free.distance


class Spoiler(Callback):
    """After the second evaluation, side a always names 0."""

    def on_step(self, run, step):
        if run.step > 800:
            run.team.group_of("a").policy.output.bias.data[0] = 100.0


@pytest.fixture(scope="module")
def spoilt(tmp_path_factory):
    settings = {"steps": 1200, "eval_interval": 400, "lr": 0.03, "share": False, "keep_policies": True}
    return train(Duel, out=tmp_path_factory.mktemp("duel"), callbacks=[Spoiler], **QUICK | settings)


def test_standings_show_each_sides_progress_and_choose_its_best(spoilt):
    _, before, last = (line for line in lines_of(spoilt) if "eval/rating/a" in line)
    assert before["eval/return/mean"] == 0 and min(before["eval/rating/a"], before["eval/rating/b"]) > 150
    assert last["eval/rating/a"] < before["eval/rating/a"] - 100
    assert last["eval/vs_random/loss_rate/b"] == 0 < last["eval/vs_random/win_rate/b"]
    assert last["eval/vs_past/return/a"] < -0.3
    steps = json.loads((spoilt.path / "result.json").read_text())["best_steps"]
    assert steps["a"] < 1200
    best = load_team(spoilt, "best").weights()
    assert all(comparable(best[x]) == comparable(load_team(spoilt, steps[x]).weights()[x]) for x in "ab")
    assert evaluate_run(spoilt).means == spoilt.evaluation


def test_a_past_policy_can_be_named_wherever_a_run_can(spoilt, tmp_path):
    past = spoilt.path / "policies" / "step-800.pt"
    assert evaluate_run(past) == evaluate_run(spoilt, which="0.8k") != evaluate_run(spoilt)
    assert load_policy(past, greedy=True).act({"a": 2}) == {"a": 2}
    assert crossplay([past, spoilt]).returns(["a"])[:, 0] == pytest.approx([0, -2 / 3], abs=0.3)
    assert evaluate_run(spoilt, agents={"a": {"source": past}}).outcomes["a"]["draw_rate"] > 0.9
    agents = {"a": {"algo": "frozen", "source": past}}
    heir = train(Duel, out=tmp_path, steps=4, agents=agents, eval_episodes=0, quiet=True, workers=0)
    assert load_policy(heir).act({"a": 1}) == {"a": 1}
    with pytest.raises(UsageError, match="those of steps 400, 800, 1200"):
        load_policy(spoilt, "500")
    with pytest.raises(UsageError, match="needs a whole run folder"):
        resume(past)


@pytest.mark.parametrize(
    ("scenario", "settings", "warns"),
    [
        (Duel, {}, True),
        (Duel, {"self_play": True}, False),
        (Duel, {"agents": {"b": {"algo": "random"}}}, False),
        (Game, {}, False),
    ],
)
def test_a_zero_sum_run_without_self_play_says_so(tmp_path, caplog, scenario, settings, warns):
    run = short_run(
        tmp_path, scenario, steps=80, agents=settings.get("agents", {}), self_play="self_play" in settings
    )
    assert caplog.text.count("Set self_play = true") == warns
    assert bool(run.standings) == (warns or "self_play" in settings)


@pytest.mark.parametrize(
    ("settings", "sides"),
    [
        ({"scenario": NIM}, {"first": 1, "second": 1}),
        ({"scenario": TAG}, {"adversary": 3, "agent_0": 1}),
        ({"scenario": Crew}, {"red": 2, "blue_0": 1}),
        ({"scenario": Crew, "agents": {"red_0": {"team": "lone"}}}, {"red_0": 1, "red_1": 2}),
    ],
)
def test_sides_are_found(settings, sides):
    plan = make_plan(make_config(settings | {"self_play": True}))
    assert {name: len(agents) for name, agents in plan.sides.items()} == sides


def test_a_mixer_serves_one_side_although_random_play_shows_none():
    plan = make_plan(make_config({"scenario": Crew, "self_play": True, "algo": "qmix"}))
    assert len({settings.team for settings in plan.agents.values()}) == 2


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"scenario": "mpe/simple_spread", "self_play": True}, "pays all its agents alike"),
        ({"scenario": "mpe/simple", "self_play": True}, "has one agent"),
        (
            {"scenario": NIM, "self_play": True, "agents": {"first": {"algo": "random"}}},
            "two sides that learn",
        ),
        ({"scenario": NIM, "pool_size": 5}, "only with self_play"),
        ({"scenario": NIM, "keep_policies": True, "eval_episodes": 0}, "needs evaluations"),
    ],
)
def test_what_cannot_work_is_refused(settings, message):
    with pytest.raises(UsageError, match=message):
        make_plan(make_config(settings))
