"""flags.csv has each flag of the old tools with its kind and default there, and what must become of it."""

import csv
import re
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from marl_runtime.cli.marlbenchmark.flags import OFF_POLICY_FLAGS, ON_POLICY_FLAGS, OUR_NAMES
from marl_runtime.cli.marlbenchmark.parsing import read_flags
from marl_runtime.cli.marlbenchmark.train import main
from marl_runtime.errors import UsageError
from tests.marlbenchmark.commands import ROOT, config_of, script

with Path(__file__).with_name("flags.csv").open() as file:
    ROWS = [
        row | {"family": family, "name": row["flag"][2:]}
        for row in csv.DictReader(file)
        for family in (("off", "on") if row["family"] == "both" else [row["family"]])
    ]
TABLES = {"off": OFF_POLICY_FLAGS, "on": ON_POLICY_FLAGS}
# Between them, these bring every flag into play.
CONTEXTS = {
    "off": [
        "rmatd3 --use_per --use_huber_loss",
        "qmix --use_soft_update",
        "masac --use_soft_update",
        "mqmix",
    ],
    "on": [
        "rmappo --use_eval",
        "happo --use_recurrent_policy",
        "mappo",
        "ippo",
        "hatrpo",
        "mat",
        "mat --dec_actor",
    ],
}
OTHER_VALUES = {"scenario_name": "simple_reference", "num_random_episodes": "99", "n_head": "2"}


def with_fate(*fates):
    rows = [row for row in ROWS if row["fate"] in fates]
    return pytest.mark.parametrize("row", rows, ids=[f"{row['family']}-{row['name']}" for row in rows])


def changed(row):
    """The flag, typed so that it differs from its default."""
    if row["kind"].startswith("store"):
        return row["flag"]
    if row["kind"] == "int":
        value = OTHER_VALUES.get(row["name"], 2 * int(row["default"]) + 1)
    elif row["kind"] in ("float", "untyped"):
        value = float(row["default"]) / 2 + 0.125
    else:
        value = OTHER_VALUES.get(row["name"], "a b")
    return f"{row['flag']} {value}"


def base(row):
    return f"--algorithm_name {CONTEXTS[row['family']][0]}"


@pytest.mark.parametrize("family", TABLES)
def test_every_flag_has_its_old_kind_default_and_polarity(family):
    rows = [row for row in ROWS if row["family"] == family]
    assert {row["name"] for row in rows} == TABLES[family].keys()
    kinds = {"int": int, "float": float, "untyped": float, "str": str}
    for row in rows:
        name, found = row["name"], TABLES[family][row["name"]].default
        if row["kind"].startswith("store"):
            assert found is (row["kind"] == "store_false"), name
            if row["fate"] != "refused":
                line = f"--algorithm_name {'mappo' if family == 'on' else 'qmix'} {row['flag']}"
                assert getattr(read_flags(line.split()), name) is (row["kind"] == "store_true"), name
        elif row["default"] in ("None", ""):
            assert not found, name
        elif name not in (
            "algorithm_name",
            "env_name",
        ):  # One must be typed; the other's default never worked.
            expected = kinds[row["kind"]](row["default"])
            assert (found, type(found)) == (expected, type(expected)), name


@with_fate("setting")
def test_flag_changes_the_config_or_says_that_it_does_not(row, caplog, gpu):
    for context in CONTEXTS[row["family"]]:
        if row["flag"] in context.split():
            continue
        has_gpu = row["name"] == "cuda"
        line = f"--algorithm_name {context}" + " --hidden_size 1024" * has_gpu
        before = resolved(config_of(line, has_gpu=has_gpu))
        caplog.clear()
        if resolved(config_of(f"{line} {changed(row)}", has_gpu=has_gpu)) != before:
            assert f"{row['flag']} has no effect" not in caplog.text
            return
        is_redundant = context.startswith("happo") and row["name"] == "share_policy"
        assert is_redundant or f"{row['flag']} has no effect" in caplog.text
    pytest.fail("It changes nothing for any algorithm.")


def resolved(config):
    return config.run, {(rule.pattern, key): x for rule in config.rules for key, x in rule.values.items()}


@with_fate("idle", "render")
def test_flag_without_effect_is_named_once(row, caplog):
    assert config_of(f"{base(row)} {changed(row)} {changed(row)}") == config_of(base(row))
    assert [message.split()[0] for message in caplog.messages] == [row["flag"]]


@with_fate("refused")
def test_flag_is_refused_by_name(row, refusal):
    assert f"{row['flag']} is refused" in refusal(main, f"{base(row)} {changed(row)}")


def test_manual_accounts_for_every_flag():
    named = set(re.findall(r"--\w+", (ROOT / "docs/marlbenchmark.md").read_text()))
    assert {row["flag"] for row in ROWS} <= named


def test_misspelt_flag_is_named_with_the_nearest_and_not_corrected(caplog):
    assert not read_flags(script("matd3").split()).use_reward_normalization
    (message,) = caplog.messages
    assert "--use_reward_normlization" in message
    assert "nearest is --use_reward_normalization" in message


def test_values_of_unknown_flags_are_dropped_with_them(caplog):
    flags = read_flags(["--wandb_name", "x", "--algorithm_name=qmix", "--ppo_epoch=3", "--lr=0.5"])
    assert flags.typed == {"algorithm_name": "qmix", "lr": 0.5}
    assert len(caplog.messages) == 2
    assert "other family" in caplog.messages[1]


def test_a_word_after_a_switch_is_dropped_aloud(caplog):
    assert not read_flags(["--algorithm_name", "qmix", "--use_eval", "True"]).use_eval
    assert "'True' is ignored" in caplog.text


def test_prefixes_are_resolved_within_the_family(tmp_path, capsys):
    assert read_flags(["--algo", "qmix", "--lo", "7"]).log_interval == 7
    assert read_flags(["--algo", "mappo", "--p", "3"]).ppo_epoch == 3
    with pytest.raises(UsageError, match="Ambiguous"):
        read_flags(["--algo", "qmix", "--p", "3"])
    main(["--algo", "qmix", "--se", "7", "--re", "2", "--dry_run"], tmp_path)  # Not --set, nor --resume.
    assert "seed 7" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("", "--algorithm_name is needed"),
        ("--algorithm_name rmadpg", "Did you mean 'rmaddpg'"),
        ("--algorithm_name mat --n_head 3", "--n_head 3 must divide --n_embd 64"),
        ("--algorithm_name qmix --use_wandb=False", "--use_wandb"),
        ("--algorithm_name qmix --lr", "--lr"),
        ("--algorithm_name qmix --lr nan", "--lr"),
        ("--algorithm_name qmix --gamma 2", "gamma"),
        ("--algorithm_name qmix --episode_length 0", "--episode_length"),
        ("--algorithm_name qmix --batch_size 2.5", "--batch_size"),
        ("--algorithm_name qmix --layer_N 1e12", "the limit is 64"),
        ("--algorithm_name qmix --buffer_size 1e11", "GiB"),
        ("--algorithm_name qmix --env_name StarCraft2", "must be MPE"),
        ("--algorithm_name qmix --experiment_name ../up", "out of the results folder"),
        ("--algorithm_name qmix --scenario_name simple_sprad", "simple_spread"),
        ("--algorithm_name qmix --scenario_name simple_reference --num_agents 3", "num_agents must be 2"),
        ("--algorithm_name qmix --scenario_name simple_tag --num_agents 3", "has 4 agents"),
        ("--algorithm_name qmix --set lrr=1", "Did you mean 'lr'"),
        ("--algorithm_name qmix --set epochs=1", "not a setting of rqmix"),
        ("--algorithm_name qmix --config missing.toml", "missing.toml"),
        ("--resume somewhere --lr 1", "only --set"),
    ],
)
def test_bad_input_gets_one_clear_error(line, expected, refusal):
    assert expected in refusal(main, line)


@settings(derandomize=True, max_examples=60, deadline=None, database=None)
@given(st.sampled_from(list(OUR_NAMES)), st.sampled_from(ROWS), st.text(max_size=5) | st.floats().map(str))
def test_any_value_is_read_or_refused_without_a_traceback(algorithm, row, value):
    try:
        flags = read_flags(["--algorithm_name", algorithm, f"{row['flag']}={value}"])
    except UsageError as error:
        assert "--" in str(error) or "algorithm" in str(error)
    else:
        for name, found in flags.typed.items():
            assert isinstance(found, str | list) or found >= 0, name


def test_crlf_script_keeps_its_last_flag(tmp_path, capsys):
    main(["--dry_run", "--algorithm_name", "qmix\r", "--use_reward_normalization\r"], tmp_path)
    printed = capsys.readouterr()
    assert "normalize_rewards=true" in printed.out
    assert not printed.err
    main(["--dry_run", "--algorithm_name", "qmix", "\r"], tmp_path)
    assert "CRLF" in capsys.readouterr().err
