"""With no core to spare, `workers="auto"` gives the calling process a share of the envs."""

import os

import numpy as np
import pytest

from marl_runtime import make_vec_env
from marl_runtime.envs.sampling import sample_actions
from marl_runtime.envs.vector import placement
from marl_runtime.errors import EnvError
from tests.tasks import Ragged


class Located(Ragged):
    def pid(self):
        return os.getpid()

    def fail_in(self, pid):
        assert os.getpid() != pid


def test_the_caller_and_a_worker_play_what_one_process_does(monkeypatch):
    monkeypatch.setattr(placement, "usable_cores", lambda: 2)
    monkeypatch.setattr(placement, "step_seconds", lambda *_: 0.001)
    with make_vec_env(Located, 5, workers="auto") as shared, make_vec_env(Located, 5) as alone:
        pids, rng = shared.call("pid"), np.random.default_rng(0)
        assert shared.workers == 1 and [pid == os.getpid() for pid in pids] == [True] * 2 + [False] * 3
        for index in (0, 2):
            with pytest.raises(EnvError, match=f"env {index}"):
                shared.call("fail_in", pids[index])
        np.testing.assert_equal(shared.reset(1)[0], alone.reset(1)[0])
        for _ in range(10):
            actions = sample_actions(alone, rng)
            found, expected = shared.step(actions), alone.step(actions)
            np.testing.assert_equal(
                (found.current.obs, found.rewards), (expected.current.obs, expected.rewards)
            )
