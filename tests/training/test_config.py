import tomllib
from pathlib import Path

import pytest

from marl_runtime import make_vec_env, train
from marl_runtime.config.files import config_text, read_config, resolved_config
from marl_runtime.config.layers import Rule, make_config
from marl_runtime.config.overrides import parse_assignments
from marl_runtime.config.resolving import group_agents, resolve_agents
from marl_runtime.errors import UsageError
from tests.harness import Harness
from tests.tasks import Ragged

SPEAKER_LISTENER, TAG = "mpe/simple_speaker_listener", "mpe/simple_tag"
FILE = """\
scenario = "mpe/simple_tag"
algo = "mappo"
steps = 2_000_000
lr = 0.1

[env]
num_obstacles = 3

[agents."adversary_*"]
algo = "rmaddpg"
hidden = [128, 128]
share = false

[agents.adversary_1]
lr = 3e-4
"""


FORAGING = "gym:lbforaging:Foraging-5x5-2p-2f-v3"


def resolved_toml(run, agents):
    return config_text(resolved_config(run, agents))


def resolved(*layers):
    config = make_config(*layers)
    spec = make_vec_env(config.run.scenario, env_kwargs=config.run.env).spec
    return config.run, resolve_agents(config.rules, spec), spec


def test_later_tables_win_and_the_command_line_wins_over_all():
    run, agents, _ = resolved(tomllib.loads(FILE))
    assert (run.steps, run.env) == (2_000_000, {"num_obstacles": 3})
    assert [each.lr for each in agents.values()] == [0.1, 3e-4, 0.1, 0.1]
    assert [each.rnn for each in agents.values()] == ["gru", "gru", "gru", "none"]
    typed = parse_assignments(["lr=.5", "agents.*_2.hidden=[16]", "env.num_good=2", "env.radius=None"])
    run, agents, _ = resolved(tomllib.loads(FILE), typed)
    assert run.env == {"num_obstacles": 3, "num_good": 2, "radius": None}
    assert {each.lr for each in agents.values()} == {0.5}
    assert [each.hidden[0] for each in agents.values()] == [128, 128, 16, 64, 64]


def test_the_resolved_file_resolves_to_itself():
    run, agents, _ = resolved(
        tomllib.loads(FILE), {"env": {"radius": None}, "agents": {"agent_0": {"algo": "random"}}}
    )
    assert resolved(tomllib.loads(resolved_toml(run, agents)))[:2] == (run, agents)


@pytest.mark.parametrize(
    "typed",
    [
        lambda text: "\ufeff" + text,
        lambda text: text.replace("\n", "\r\n"),
        lambda text: (
            text.replace("2_000_000", "2e6").replace('"mappo"', '"MAPPO"').replace("rmaddpg", "R-MADDPG")
        ),
    ],
)
def test_a_file_as_people_save_it_reads_as_the_clean_one(tmp_path, typed):
    path = tmp_path / "mes expériences" / "tag.toml"
    path.parent.mkdir()
    path.write_bytes(typed(FILE).encode())
    assert resolved(read_config(path))[:2] == resolved(tomllib.loads(FILE))[:2]


def test_a_syntax_error_names_its_file_and_line(tmp_path):
    (tmp_path / "bad.toml").write_text("steps = 1\nalgo = mappo\n")
    with pytest.raises(UsageError, match=r"bad\.toml.*line 2"):
        read_config(tmp_path / "bad.toml")


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({}, {"adversary": 3, "agent_0": 1}),
        ({"share": False}, {"adversary_0": 1, "adversary_1": 1, "adversary_2": 1, "agent_0": 1}),
        ({"share": "False"}, {"adversary_0": 1, "adversary_1": 1, "adversary_2": 1, "agent_0": 1}),
        ({"share": "Auto"}, {"adversary": 3, "agent_0": 1}),
        ({"agents": {"adversary_2": {"lr": 1}}}, {"adversary": 2, "adversary_2": 1, "agent_0": 1}),
        ({"agents": {"adv*": {"share": True}, "agent*": {"share": True}}}, {"adversary": 3, "agent_0": 1}),
        ({"agents": {"*y_[02]": {"share": "wings"}}}, {"wings": 2, "adversary_1": 1, "agent_0": 1}),
    ],
)
def test_who_shares_with_whom(settings, expected):
    _, agents, spec = resolved({"scenario": TAG} | settings)
    assert {name: len(group) for name, group in group_agents(agents, spec).items()} == expected


def test_agents_learn_apart_only_when_their_team_differs():
    def sizes(scenario="mpe/simple_spread", **own):
        harness = Harness(scenario, algo="qmix", agents={"agent_0": own})
        return [len(learner.reader.agents) for learner in harness.learners]

    assert sizes(lr=0.1, hidden=[8]) == [3]
    assert sizes(team="alone") == sizes(team="alone", gamma=0.5) == [1, 2]
    assert sizes(TAG) == [3, 1]  # Opponents never share a mixer unless they are told to.


@pytest.mark.parametrize(
    ("scenario", "settings", "message"),
    [
        ("mpe/simple_spred", {}, "simple_spread"),
        (TAG, {"algo": "rmadpg"}, "Unknown algorithm 'rmadpg'. Did you mean 'rmaddpg'"),
        (TAG, {"hiden": [8]}, "Unknown setting 'hiden'. Did you mean 'hidden'"),
        (TAG, {"lr": "fast"}, "lr = 'fast' for agent 'adversary_0'.*number"),
        (TAG, {"steps": 1.5}, "steps = 1.5"),
        (TAG, {"gamma": 2}, "less than or equal to 1"),
        (TAG, {"env": {"num_god": 2}}, "num_good"),
        (SPEAKER_LISTENER, {"agents": {"speeker_0": {"lr": 0}}}, "'speeker_0'.*speaker_0, listener_0"),
        (TAG, {"agents": {"prey*": {"lr": 0}}}, r"'prey\*' matches no agent.*agent_0"),
        (TAG, {"agents": {"agent_0": {"steps": 5}}}, "'steps' is a setting of the whole run"),
        (TAG, {"agents": {"agent_0": {"tau": 0.1}}}, "'tau' is not a setting of mappo.*'agent_0'.*maddpg"),
        (TAG, {"algo": "maddpg", "clip": 0.1}, "'clip' is not a setting of maddpg"),
        (TAG, {"share": True}, "'adversary_0' and 'agent_0' cannot share.*observation spaces"),
        (TAG, {"share": "all"}, "cannot share.*observation spaces"),
        (TAG, {"agents": {"adv*": {"share": True}, "*y_1": {"lr": 1}}}, "cannot share.*lr"),
        (TAG, {"algo": "qmix", "env": {"continuous_actions": True}}, "'adversary_0', with qmix.*discrete"),
        (
            TAG,
            {"algo": "qmix", "agents": {"*y_1": {"tau": 0.5}}},
            "'adversary_1' as one team.*tau.*0.1 and 0.5",
        ),
        (SPEAKER_LISTENER, {"algo": "happo", "agents": {"speaker_0": {"epochs": 2}}}, "one team.*epochs"),
        (TAG, {"preset": "papers"}, "preset = 'papers'.*'paper'"),
        (TAG, {"algo": "scripted"}, "'function' for agent 'adversary_0' is missing"),
        (
            TAG,
            {"algo": "maddpg", "buffer_size": 1e12},
            r"replay buffer of 1,000,000,000,000 steps needs [\d,.]+ GiB",
        ),
        (TAG, {"rollout_length": 1e10}, r"rollout of .* needs [\d,.]+ GiB"),
        (TAG, {"algo": "maddpg", "batch_size": 1e12}, "batch of 1,000,000,000,000 steps.*Lower batch_size"),
        (TAG, {"algo": "maddpg", "updates_per_step": 1e6}, "updates_per_step.* 100"),
        (TAG, {"algo": "qmix", "mixer_width": 1e9}, "mixer_width.* 16384"),
        (TAG, {"epochs": 1e9}, "epochs.* 1000"),
        (TAG, {"minibatches": 1e9}, "minibatches.* 100000"),
        (TAG, {"hidden": [16384, 16384]}, "268,435,456 weights; the limit is 50,000,000"),
        (TAG, {"algo": "rmappo", "critic_hidden": [10_000]}, "critic_hidden.*600,000,000 weights"),
        (TAG, {"hidden": 128}, r"such as \[128\] or \[128, 128\]"),
        (TAG, {"hidden": "1,024"}, "a width for each layer"),
        (TAG, {"steps": "twelve"}, "steps = 'twelve'.*integer"),
        ("__main__:make_doors", {}, "script or notebook.*file.py:make_doors"),
        (TAG, {"num_envs": 1e9}, "GiB"),
        (TAG, {"device": "cuda:99"}, "CUDA devices"),
        ("classic/tictactoe", {"algo": "maddpg"}, "maddpg needs simultaneous actions.*turn-based"),
        ("classic/tictactoe", {"critic_input": "state"}, "state"),
    ],
)
def test_a_bad_config_is_refused_by_name_and_leaves_no_folder(tmp_path, scenario, settings, message):
    with pytest.raises(UsageError, match=message):
        train(scenario, out=tmp_path / "run", quiet=True, **settings)
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize("typed", ["[64, 32]", "64,32", "64, 32", "(64,32)"])
def test_widths_as_people_type_them(typed):
    _, agents, _ = resolved(
        {"scenario": TAG}, parse_assignments([f"hidden={typed}", f"critic_hidden={typed}"])
    )
    assert (agents["agent_0"].hidden, agents["agent_0"].critic_hidden) == ((64, 32), (64, 32))


def test_one_recurrent_agent_does_not_split_its_team():
    def learners(**mortal):
        return Harness(Ragged, algo="maddpg", buffer_size=100, agents={"mortal": mortal}).learners

    assert [each.settings.batch_size for each in learners(rnn="gru")] == [800]
    assert [each.settings.batch_size for each in learners(rnn="gru", team="lone")] == [800, 256]


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("mappo", "rmappo"),
        ("rmappo", "ippo"),
        ("ippo", "happo"),
        ("maddpg", "matd3"),
        ("rmatd3", "maddpg"),
        ("mappo", "mat"),
        ("masac", "hasac"),
    ],
)
def test_another_algorithm_over_a_runs_config_is_that_algorithm(old, new):
    run, agents, _ = resolved({"scenario": TAG, "algo": old})
    saved = tomllib.loads(resolved_toml(run, agents))
    assert resolved(saved, {"algo": new})[1] == resolved({"scenario": TAG, "algo": new})[1]


def test_another_algorithm_keeps_what_was_really_chosen():
    chosen = {"scenario": TAG, "algo": "rmappo", "rnn": "lstm", "agents": {"agent_0": {"rnn": "none"}}}
    assert [each.rnn for each in resolved(chosen, {"algo": "rmaddpg"})[1].values()] == ["lstm"] * 3 + ["none"]


def simple():
    return Ragged()


@pytest.mark.parametrize(
    ("scenario", "preset", "gamma"),
    [
        (SPEAKER_LISTENER, "mpe", 0.87),
        (TAG, "mpe", 0.92),
        ("mpe2.simple_tag_v4:parallel_env", "mpe", 0.92),
        (simple, "general", 0.99),
        (f"{Path(__file__).parents[2]}/scenarios/compiled_escort.py:make", "general", 0.99),
    ],
)
def test_only_the_mpes_own_scenarios_get_its_preset_however_they_are_named(scenario, preset, gamma):
    settings, *_ = resolve_agents((), make_vec_env(scenario).spec).values()
    assert (settings.preset, settings.gamma) == (preset, gamma)


@pytest.mark.parametrize("algo", ["mappo", "rmaddpg", "qmix"])
def test_the_mpe_is_standardised_too_since_a_wrapper_may_change_its_units(algo):
    assert resolve_agents([Rule(None, {"algo": algo})], make_vec_env(TAG).spec)["agent_0"].normalize_obs


@pytest.mark.parametrize("algo", ["rmappo", "masac", "rqmix"])
@pytest.mark.parametrize("preset", ["general", "paper"])
def test_another_preset_over_a_runs_config_is_that_preset_but_for_what_was_chosen(algo, preset):
    chosen = {"scenario": TAG, "algo": algo, "lr": 0.123}
    saved = tomllib.loads(resolved_toml(*resolved(chosen)[:2]))
    assert resolved(saved, {"preset": preset})[1] == resolved(chosen | {"preset": preset})[1]


def test_the_paper_preset_is_plain_maddpg():
    _, agents, spec = resolved({"scenario": TAG, "algo": "maddpg", "preset": "paper"})
    own = agents["adversary_0"]
    assert len(group_agents(agents, spec)) == 4
    assert (own.n_step, own.action_blur, own.output_penalty, own.other_actions) == (1, 0, 0, "buffer")
    assert not (own.normalize_rewards or own.normalize_obs or own.bound_values or own.share_critic)


@pytest.mark.parametrize(
    ("scenario", "options", "algo", "expected"),
    [
        (FORAGING, {}, "mappo", {"epochs": 2, "hidden": (64, 64), "initial_std": 1, "common_reward": False}),
        (FORAGING, {"paper_rules": True}, "rmappo", {"epochs": 4, "common_reward": True}),
        (FORAGING, {}, "qmix", {"gamma": 0.95, "activation": "tanh", "eval_epsilon": 0.05}),
        (FORAGING, {"max_episode_steps": 20}, "riql", {"gamma": 0.99, "hidden": (64, 64), "eval_epsilon": 0}),
        ("gym:rware:rware-tiny-2ag-v2", {"max_steps": 125}, "vdn", {"gamma": 0.98}),
        ("gym:rware:rware-tiny-2ag-v2", {}, "vdn", {"gamma": 0.99}),
        ("sisl/multiwalker-v10", {}, "happo", {"epochs": 5, "hidden": (128, 128), "initial_std": 0.6}),
        ("sisl/multiwalker-v10", {}, "masac", {"activation": "relu", "lr_decay": True}),
    ],
)
def test_general_defaults_follow_the_spaces_and_the_time_limit(scenario, options, algo, expected):
    settings, *_ = resolved({"scenario": scenario, "env": options, "algo": algo})[1].values()
    assert {key: getattr(settings, key) for key in expected} == expected
