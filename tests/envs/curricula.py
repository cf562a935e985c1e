"""Envs and wrappers that remember something from one episode to the next."""

from collections import deque
from types import SimpleNamespace

import numpy as np
from pettingzoo.utils import BaseParallelWrapper

from marl_runtime.envs.wrappers import TransformReward, VectorWrapper
from tests.envs.toys import Clock


class Saves:
    saved = ("resets", "recent")

    def state_dict(self):
        return {name: getattr(self, name) for name in self.saved}

    def load_state_dict(self, state):
        vars(self).update(state)


class Curriculum(Clock):
    """Its state changes in `reset` and in `step`, and its episodes differ in length."""

    def __init__(self):
        super().__init__()
        self.recent = deque([0], maxlen=7)

    def reset(self, seed=None, options=None):
        self.limit = 2 + seed % 4
        return super().reset(seed, options)

    def pay(self, agent):
        self.recent.append(self.actions[agent])
        return self.resets + sum(self.recent)


class SavedCurriculum(Saves, Curriculum):
    def set_resets(self, resets):
        self.resets = resets


class Counting(BaseParallelWrapper):
    rounds = 0

    def reset(self, seed=None, options=None):
        self.rounds += 1
        return super().reset(seed, options)


class SavedCounting(Saves, Counting):
    saved = ("rounds",)


class Centring(VectorWrapper):
    """Subtracts a running mean, and only then takes the frame into it."""

    mean = 0.0

    def _begin(self, frame, state):
        obs = {agent: values - np.float32(self.mean) for agent, values in frame.obs.items()}
        self.mean += 0.1 * (frame.obs["a"].mean() + 1 - self.mean)
        return type(frame)(obs, frame.alive, frame.acting, frame.action_mask, frame.state)

    def _step(self, actions):
        step = self.env.step(actions)
        step.current = self._begin(step.current, None)
        return step


class SavedCentring(Saves, Centring):
    saved = ("mean",)


class Fading:
    scale = 1.0

    def __call__(self, rewards):
        self.scale *= 0.99
        return rewards * self.scale


class SavedFading(Saves, Fading):
    saved = ("scale",)


def with_saved_state(env):
    return SavedCentring(TransformReward(env, SavedFading()))


class Stateless(Clock):
    """It keeps its last actions after a reset, and an unseeded number, but no episode depends on either."""

    def __init__(self):
        super().__init__()
        self.name = np.random.default_rng().random()

    def reset(self, seed=None, options=None):
        self.resets = 0
        return super().reset(seed, options)


class Nested(Stateless):
    def __init__(self):
        super().__init__()
        self.teacher = SimpleNamespace(levels={"a": np.zeros(2)})

    def pay(self, agent):
        self.teacher.levels["a"] += 1
        return 1


class InClass(Stateless):
    steps = 0

    def pay(self, agent):
        InClass.steps += 1
        return 1


class Hidden(Stateless):
    def __init__(self):
        super().__init__()
        self.prizes = iter(range(10**6))

    def pay(self, agent):
        return next(self.prizes)


class WithScenario(Stateless):
    """Like the original MPE's env, it keeps only its scenario's methods."""

    def __init__(self, scenario):
        super().__init__()
        self.reset_callback = scenario.__call__

    def reset(self, seed=None, options=None):
        self.reset_callback(1)
        return super().reset(seed, options)


def counting_function():
    calls = []
    return lambda rewards: calls.append(1) or rewards
