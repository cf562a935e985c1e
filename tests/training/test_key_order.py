"""A policy takes each part of a Dict by its key."""

import numpy as np
import pytest
from gymnasium import spaces

from marl_runtime import load_policy, train
from marl_runtime.experiments.evaluating import evaluate_run
from tests.training.games import QUICK, Game

MEAN = "eval/return/mean"


class Keyed(Game):
    """Pays for naming the cue as the answer. The agents in `flipped` list their keys in the other order."""

    def __init__(self, flipped=""):
        super().__init__()
        self.flipped = flipped

    def observation_space(self, agent):
        return spaces.Tuple([self._dict(agent, "cue", "noise")])

    def action_space(self, agent):
        return self._dict(agent, "answer", "idle")

    def observe(self):
        return {
            a: ({"cue": cue, "noise": int(self.rng.integers(3))},) for a, cue in super().observe().items()
        }

    def rewards(self, actions):
        return super().rewards({agent: action["answer"] for agent, action in actions.items()})

    def _dict(self, agent, *keys):
        return spaces.Dict([(key, self.acts) for key in (keys[::-1] if agent in self.flipped else keys)])


class Masked(Keyed):
    """The only legal answer is the right one."""

    def infos(self):
        mask = {"answer": np.eye(3, dtype=np.int8)[self.cue], "idle": np.int8([1, 0, 0])}
        return {agent: {"action_mask": mask} for agent in self.possible_agents}


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    out = tmp_path_factory.mktemp("keyed")
    return train(Keyed, out=out, env={"flipped": "b"}, agent_id=False, steps=800, lr=0.01, **QUICK)


def test_agents_with_different_orders_share_a_policy(trained):
    assert trained.evaluation[MEAN] == 1
    assert load_policy(trained).act({"b": ({"noise": 0, "cue": 2},)})["b"]["answer"] == 2


def test_a_saved_policy_plays_in_an_env_with_another_order(trained, tmp_path):
    assert evaluate_run(trained, env_options={"flipped": "ab"}).means[MEAN] == 1
    settings = {"env": {"flipped": "ab"}, "steps": 4, "num_envs": 4, "workers": 0, "quiet": True}
    frozen = train(Keyed, out=tmp_path / "frozen", algo="frozen", source=trained, **settings)
    tuned = train(Keyed, out=tmp_path / "tuned", init_from=trained, hidden=[16], agent_id=False, **settings)
    assert frozen.evaluation[MEAN] == tuned.evaluation[MEAN] == evaluate_run(tuned).means[MEAN] == 1


def test_masks_follow_their_keys(tmp_path):
    run = train(Masked, out=tmp_path, env={"flipped": "b"}, steps=64, **QUICK)
    assert run.evaluation[MEAN] == evaluate_run(run, env_options={"flipped": "a"}).means[MEAN] == 1
