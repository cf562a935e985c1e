"""Speaker-listener with the env's own message channel cut."""

from marl_runtime.envs.wrappers import TransformObservation

_WORDS = 3


def muted(env):
    def without_message(obs):
        obs[:, -_WORDS:] = 0
        return obs

    return TransformObservation(env, without_message, agents=["listener_0"])
