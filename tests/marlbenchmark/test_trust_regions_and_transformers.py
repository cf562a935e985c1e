import pytest

from marl_runtime.cli.marlbenchmark.train import main
from tests.marlbenchmark.commands import plan_of, summary, train

TINY = "--episode_length 5 --n_rollout_threads 2 --log_interval 2 --num_env_steps 20 --use_wandb"
UNLIKE = "--scenario_name simple_speaker_listener"


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        (
            "hatrpo --kl_threshold 0.02 --ls_step 3 --ppo_epoch 9",
            {"kl_limit": 0.02, "line_search_steps": 3, "accept_ratio": 0.5, "epochs": 1, "entropy_coef": 0}
            | {"share": False, "rnn": "none"},
        ),
        ("hatrpo --use_linear_lr_decay", {"lr_decay": True, "kl_limit": ((0, 0.01),)}),
        (
            "mat --n_embd 32 --n_head 4 --n_block 2 --critic_lr 1",
            {"model": "transformer", "hidden": (32,), "attention_heads": 4, "attention_blocks": 2}
            | {"critic": "attention", "critic_lr": "auto", "rnn": "none", "epochs": 15},
        ),
        ("mat --dec_actor", {"algo": "mat_dec", "model": "mlp", "hidden": (64, 64), "share": False}),
        ("mat --dec_actor --share_actor", {"algo": "mat_dec", "share": "auto"}),
        ("MAT-Dec", {"algo": "mat_dec", "share": "auto", "critic_hidden": (64,)}),
        ("mappo --use_popart --use_valuenorm", {"popart": True, "normalize_values": True}),
    ],
)
def test_flags_become_settings(line, expected):
    found = dict(plan_of(f"--algorithm_name {line}").agents["agent_0"])
    assert {key: found[key] for key in expected} == expected


def test_hatrpo_logs_its_own_names_and_says_what_it_does_not_honour(tmp_path, caplog):
    points = summary(train(f"--algorithm_name hatrpo {UNLIKE} {TINY} --num_mini_batch 2 --lr 1", tmp_path))
    names = {
        "value_loss",
        "kl",
        "dist_entropy",
        "loss_improve",
        "expected_improve",
        "critic_grad_norm",
        "ratio",
    }
    names |= {"average_episode_rewards", "individual_rewards"}
    assert points.keys() == {f"agent{index}/{name}" for index in range(2) for name in names}
    assert 0 < points["agent1/kl"][-1][1] <= 0.01
    assert points["agent1/loss_improve"][-1][1] > 0.5 * points["agent1/expected_improve"][-1][1] > 0
    assert "--num_mini_batch divides only" in caplog.text and "--lr has no effect" in caplog.text


@pytest.mark.parametrize("name", ["mat", "mat_dec"])
def test_mat_logs_as_one_policy_and_starts_from_its_models(name, tmp_path, caplog):
    line = f"--algorithm_name {name} {UNLIKE} {TINY} --n_embd 8 --n_head 2 --ppo_epoch 1 --use_popart"
    points = summary(train(line, tmp_path, "--model_dir", train(line, tmp_path) / "models"))
    assert {"value_loss", "policy_loss", "dist_entropy", "actor_grad_norm", "ratio"} <= points.keys()
    assert not caplog.messages


def test_the_weights_of_marlbenchmarks_mat_are_refused(tmp_path, refusal):
    (tmp_path / "transformer_3.pt").touch()
    error = refusal(main, "--algorithm_name mat", "--model_dir", tmp_path / "transformer_3.pt")
    assert "saved by marlbenchmark itself" in error
