"""Which device `train_mpe` takes, on a machine that imitates a GPU."""

import pytest
import torch

from tests.marlbenchmark.commands import SCRIPTS, config_of

LARGE = "--algorithm_name mappo --hidden_size 512"
"""2 agents x 32 envs x 200 steps x (14 x 512 + 512 x 512) weights: 3,447 million multiplications."""


@pytest.mark.usefixtures("gpu")
@pytest.mark.parametrize("name", [name for name in SCRIPTS if "train" in name])
def test_the_published_recipes_stay_on_the_cpu(name, capsys):
    assert config_of(SCRIPTS[name], has_gpu=True).run.device == "cpu"
    assert "Device: cpu, since one batch takes" in capsys.readouterr().out


@pytest.mark.usefixtures("gpu")
@pytest.mark.parametrize(
    ("line", "assignments", "has_gpu", "said"),
    [
        (LARGE, [], True, "cuda, since one batch takes 3,447 million"),
        ("--algorithm_name mappo", ["hidden=[512, 512]"], True, "cuda, since one batch takes 3,447 million"),
        ("--algorithm_name maddpg --batch_size 4000 --hidden_size 256", [], True, "cuda"),
        (f"{LARGE} --num_mini_batch 8", [], True, "cpu, since one batch takes 431 million"),
        (f"{LARGE} --cuda", [], True, "cpu, since --cuda"),
        (LARGE, [], False, "cpu, since no GPU"),
        ("--algorithm_name mappo", ["device=cuda"], True, "cuda, since the settings"),
    ],
)
def test_the_choice_follows_the_rule_and_is_printed(line, assignments, has_gpu, said, capsys):
    assert said.startswith(config_of(line, None, assignments, has_gpu).run.device)
    assert f"Device: {said}" in capsys.readouterr().out


def test_a_gpu_that_torch_has_no_kernels_for_is_left_alone(monkeypatch, capsys):
    def fail(*_, **__):
        raise RuntimeError("CUDA error: no kernel image is available\nCompile with more flags")

    monkeypatch.setattr(torch, "ones", fail)
    assert config_of(LARGE, has_gpu=True).run.device == "cpu"
    assert "cannot compute on this GPU: CUDA error: no kernel image is available\n" in capsys.readouterr().out
