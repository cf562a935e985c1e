"""Training on other people's envs: deaths, turns, masks, images, tuples and unlike agents."""

import math

import pytest

from tests.training.runs import lines_of, short_run

SIMULTANEOUS = {
    "butterfly/knights_archers_zombies": {"max_cycles": 12},
    "sisl/multiwalker": {"terminate_on_fall": False, "max_cycles": 12},
    "sisl/pursuit": {"max_cycles": 6},
    "butterfly/pistonball": {"n_pistons": 4, "max_cycles": 4},
    "gym:lbforaging:Foraging-8x8-2p-2f-v3": {},
    "gym:rware:rware-tiny-2ag-v2": {"max_steps": 12},
    "magent2.environments.combined_arms_v6:parallel_env": {"map_size": 16, "max_cycles": 12},
}
TURN_BASED = ["classic/tictactoe", "classic/leduc_holdem"]
SCHEDULES = {
    "rmappo": {"rollout_length": 7, "epochs": 1, "minibatches": 1},
    "rmaddpg": {
        "warmup_steps": 20,
        "batch_size": 4,
        "sequence_length": 2,
        "burn_in": 1,
        "buffer_size": 40,
        "updates_per_step": 0.25,
    },
}


@pytest.mark.parametrize(
    ("scenario", "algo"),
    [
        *((name, algo) for name in SIMULTANEOUS for algo in SCHEDULES),
        *((name, "rmappo") for name in TURN_BASED),
    ],
)
def test_it_trains(tmp_path, scenario, algo):
    settings = {"steps": 28, "num_envs": 2, "eval_episodes": 1, "hidden": [8]} | SCHEDULES[algo]
    last = lines_of(short_run(tmp_path, scenario, algo=algo, env=SIMULTANEOUS.get(scenario, {}), **settings))[
        -1
    ]
    assert math.isfinite(last["eval/return/mean"])
    assert all(value > 0 for key, value in last.items() if key.endswith("critic_grad_norm"))
    assert any(key.endswith("policy_loss") for key in last)
