"""Controllers for speaker_listener, reference and spread. None is optimal."""

from itertools import permutations

import numpy as np

from marl_runtime.envs.wrappers import VectorWrapper

_LOOK_AHEAD_SECONDS, _PUSH = 0.2, 0.05  # The best pair of eleven that were tried, on other episodes.
_MOVES = np.array([(0, 0), (-1, 0), (1, 0), (0, -1), (0, 1)])
_ORDERS = np.array([*permutations(range(3))])


def towards(goal: np.ndarray, velocity: np.ndarray) -> np.ndarray:
    """The move that would soon bring a body nearest to `goal`, (E, 2), as seen from it."""
    miss = (goal - _LOOK_AHEAD_SECONDS * velocity)[:, None] - _PUSH * _MOVES
    return np.linalg.norm(miss, axis=-1).argmin(-1)


def to_landmark(obs: np.ndarray, landmark: np.ndarray, first_column: int = 2) -> np.ndarray:
    return towards(_landmarks(obs, first_column)[np.arange(len(obs)), landmark], obs[:, :2])


def _landmarks(obs: np.ndarray, first_column: int) -> np.ndarray:
    return obs[:, first_column : first_column + 6].reshape(-1, 3, 2)


def speaker_listener(speaker: np.ndarray, listener: np.ndarray) -> list[np.ndarray]:
    return [speaker.argmax(-1), to_landmark(listener, speaker.argmax(-1))]


def reference(*both: np.ndarray) -> list[np.ndarray]:
    return [to_landmark(own, other[:, 8:11].argmax(-1)) for own, other in (both, both[::-1])]


def as_told(obs: np.ndarray, message_column: int) -> np.ndarray:
    """To the landmark that a message names. Until one has come, to the middle of the three."""
    message = obs[:, message_column : message_column + 3]
    middle = towards(_landmarks(obs, 2).mean(1), obs[:, :2])
    return np.where(message.any(-1), to_landmark(obs, message.argmax(-1)), middle)


def speaker_listener_by_message(speaker: np.ndarray, listener: np.ndarray) -> list[np.ndarray]:
    return [speaker.argmax(-1), as_told(listener, 8)]


def reference_by_message(*both: np.ndarray) -> list[np.ndarray]:
    return [as_told(own, 11) + len(_MOVES) * own[:, 8:11].argmax(-1) for own in both]


def spread(*agents: np.ndarray) -> list[np.ndarray]:
    """Agents take the landmarks in the order whose distances have the least sum."""
    distances = np.stack([np.linalg.norm(_landmarks(obs, 4), axis=-1) for obs in agents], 1)
    order = _ORDERS[distances[:, np.arange(3), _ORDERS].sum(-1).argmin(-1)]
    return [to_landmark(obs, order[:, index], 4) for index, obs in enumerate(agents)]


CONTROLLERS = {
    "mpe/simple_speaker_listener": {"scripted": speaker_listener, "by message": speaker_listener_by_message},
    "mpe/simple_reference": {"scripted": reference, "by message": reference_by_message},
    "mpe/simple_spread": {"scripted": spread},
}
"""Those called "scripted" read the other agents' observations, which no trained agent can."""


class Scripted(VectorWrapper):
    """Plays the controller's actions, whatever it is given."""

    def __init__(self, env, controller) -> None:
        super().__init__(env)
        self._controller = controller

    def _step(self, actions):
        agents = self.spec.agents
        moves = self._controller(*(self.env.frame.obs[agent] for agent in agents))
        return self.env.step(dict(zip(agents, moves, strict=True)))
