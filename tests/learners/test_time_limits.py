"""Clocks are found in any form, and nothing else is taken for one."""

from functools import partial

import numpy as np
import pytest
from gymnasium.spaces import Discrete, MultiBinary

from tests.harness import Harness
from tests.tasks import Task, numbers


class Timed(Task):
    """One agent sees `show(t, rng)`, and the other only noise."""

    length, ends_by_time_limit = 4, True

    def __init__(self, space, show):
        self.spaces, self.show = {"timed": (space, Discrete(2)), "blind": (numbers(3), Discrete(2))}, show
        super().__init__()

    def observe(self, agent):
        return self.show(self.t, self.rng) if agent == "timed" else self.rng.normal(size=3)

    def reward(self, agent, actions):
        return 0


def limits_end(algo, space, show):
    harness = Harness(partial(Timed, space, show), 4, algo=algo)
    harness.advance(24)
    return harness.learner.objective.limits_end().tolist()


@pytest.mark.parametrize(
    ("space", "show", "is_clock"),
    [
        (numbers(2), lambda t, rng: [rng.normal(), t / 4], True),
        (numbers(1), lambda t, rng: [1e-8 * (4 - t)], True),
        (Discrete(5), lambda t, rng: t, True),
        (MultiBinary(5), lambda t, rng: np.eye(5)[t], True),
        (numbers(1), lambda t, rng: [t % 4], False),
        (numbers(1), lambda t, rng: [t + rng.integers(3)], False),
        (numbers(1), lambda t, rng: [7], False),
    ],
)
def test_an_independent_learner_minds_only_its_own_clock(space, show, is_clock):
    assert limits_end("iql", space, show) == [is_clock, False]


@pytest.mark.parametrize(("algo", "expected"), [("mappo", [True, True]), ("vdn", [True])])
def test_a_central_value_minds_anyones(algo, expected):
    assert limits_end(algo, numbers(1), lambda t, rng: [t]) == expected
