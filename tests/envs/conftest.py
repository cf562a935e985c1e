from contextlib import ExitStack

import pytest

from marl_runtime import make_vec_env
from tests.envs.toys import BACK_ENDS


@pytest.fixture
def build():
    """`make_vec_env`, with two envs by default, closing what it makes."""
    with ExitStack() as stack:
        yield lambda scenario, num_envs=2, **options: stack.enter_context(
            make_vec_env(scenario, num_envs, **options)
        )


@pytest.fixture(params=BACK_ENDS, ids=lambda workers: f"{workers}-workers")
def make(request, build):
    """`build`, on each back end in turn."""
    return lambda scenario, num_envs=2, **options: build(scenario, num_envs, workers=request.param, **options)
