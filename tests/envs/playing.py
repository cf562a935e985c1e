"""Ways to play a vector env and compare what it returns."""

from dataclasses import asdict

import numpy as np

from marl_runtime.envs.sampling import sample_actions


def zeros(env):
    return {agent: np.zeros(env.num_envs, int) for agent in env.possible_agents}


def idle_steps(env, count, seed=0):
    env.reset(seed=seed)
    return [env.step(zeros(env)) for _ in range(count)]


def random_steps(env, count, seed=0):
    rng = np.random.default_rng(seed)
    return [env.step(sample_actions(env, rng)) for _ in range(count)]


def exact(value):
    """Structure, dtypes and bytes, in a form that `==` compares."""
    if isinstance(value, dict):
        return [(key, exact(inner)) for key, inner in value.items()]
    if isinstance(value, tuple | list):
        return type(value)(map(exact, value))
    if isinstance(value, np.ndarray):
        return value.dtype.str, value.shape, value.tobytes()
    return value


def record(steps):
    return [
        exact(
            [
                asdict(s.reached),
                asdict(s.current),
                s.rewards,
                s.terminations,
                s.truncations,
                s.ended,
                dict(s.infos),
            ]
        )
        for s in steps
    ]


def column(steps, read):
    """What `read(step)` says about env 0, step by step."""
    return [read(step)[0].tolist() for step in steps]
