"""On Python envs, off-policy updates are made while the envs take their next step."""

import pytest
import torch

from benchmarks.conformance.envs import Aim
from marl_runtime import make_vec_env, train
from marl_runtime.runs.saved_team import load_team
from tests.harness import Harness
from tests.tasks import Ragged


@pytest.mark.parametrize(("steps", "warmup"), [(10_000, 1000), (100_000, 2000), (10**8, 20_000)])
def test_a_box_team_first_plays_at_random_for_a_share_of_its_run(steps, warmup):
    learner = Harness(Aim, steps=steps, algo="masac").learner
    chances = []
    for learner.steps in (warmup - 1, warmup):
        chances.append(learner.epsilon(learner.settings))
    assert chances == [1, 0]


def test_updates_that_fall_due_are_made_in_the_next_step_and_survive_a_checkpoint():
    first, second = (Harness(Ragged, 2, algo="masac", warmup_steps=8, updates_per_step=1) for _ in range(2))
    first.advance(5)
    assert first.learner.updates == 0
    second.learner.load_state_dict(first.learner.state_dict())
    second.learner.catch_up()
    first.advance(1)
    assert first.learner.updates == second.learner.updates == 2


def test_work_is_done_once_while_workers_step():
    with make_vec_env(Ragged, 2, workers=1) as env:
        env.reset(0)
        calls, actions = [], {agent: env.action_space(agent).sample() for agent in env.possible_agents}
        env.meanwhile(lambda: calls.append(env._in_step))
        env.step(actions)
        env.step(actions)
    assert calls == [False]


def test_workers_do_not_change_the_result(tmp_path):
    settings = {"algo": "masac", "steps": 60, "num_envs": 2, "warmup_steps": 8, "updates_per_step": 0.25}
    runs = [
        train(Ragged, workers=workers, eval_episodes=0, out=tmp_path / str(workers), quiet=True, **settings)
        for workers in (0, 2)
    ]
    first, second = (load_team(run).weights() for run in runs)
    torch.testing.assert_close(first, second, rtol=0, atol=0)
