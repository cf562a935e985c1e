"""Envs whose returns can be worked out on paper, and scripted players for them."""

import multiprocessing
import os
import signal
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
from gymnasium import spaces
from pettingzoo import ParallelEnv

RELAY = f"{__file__}:Relay"


class Relay(ParallelEnv):
    """The speaker sees a bit and says a word. A step later the listener, who hears it, names the bit.

    If it is right, the speaker earns `prize` and the listener three times that. Files in the folder
    `switches` act on a sweep's runs: "slow" slows them, and "raise" or "kill" ends the first to find it.
    """

    metadata = {"name": "relay", "render_modes": ["rgb_array"]}  # noqa: RUF012
    possible_agents = ["speaker", "listener"]  # noqa: RUF012
    is_broken = False

    def __init__(self, prize=1.0, switches=None, chatty=False, render_mode=None):
        self.prize, self.switches, self.render_mode = prize, switches and Path(switches), render_mode
        self.space = spaces.Discrete(2)
        if chatty:
            print("hello")
            os.write(1, b"hello from below Python\n")

    def observation_space(self, agent):
        return self.space

    def action_space(self, agent):
        return self.space

    def reset(self, seed=None, options=None):
        self.agents, self.time = list(self.possible_agents), 0
        self.bit = int(np.random.default_rng(seed).integers(2))
        return {"speaker": self.bit, "listener": 0}, {agent: {} for agent in self.agents}

    def step(self, actions):
        if self.switches and (multiprocessing.parent_process() or "SLURM_JOB_ID" in os.environ):
            self._obey_switches()
        self.time += 1
        over, agents = self.time == 2, self.agents
        won = self.prize * (over and actions["listener"] == self.bit)
        self.agents = [] if over else agents
        obs = {"speaker": self.bit, "listener": int(actions["speaker"])}
        ends = dict.fromkeys(agents, over), dict.fromkeys(agents, False)
        return obs, {"speaker": won, "listener": 3 * won}, *ends, {agent: {} for agent in agents}

    def render(self):
        return np.full((8, 12, 3), (200 * self.time, 200 * self.bit, 50), np.uint8)

    def _obey_switches(self):
        if (self.switches / "slow").exists():
            time.sleep(0.02)
        with suppress(FileNotFoundError):
            (self.switches / "raise").unlink()
            Relay.is_broken = True  # For the rest of this process.
        if self.is_broken:
            raise RuntimeError("the relay broke")
        with suppress(FileNotFoundError):
            (self.switches / "kill").unlink()
            os.kill(os.getpid(), signal.SIGKILL)


class Picky(Relay):
    """Can be built only inside a sweep's run, and there only with a prize."""

    def __init__(self, prize):
        if not (prize and multiprocessing.parent_process()):
            raise RuntimeError("no licence here")
        super().__init__(prize)


class Blind(Relay):
    def render(self):
        return None


def same(bit):
    return bit


def flipped(bit):
    return 1 - bit


class Menagerie(ParallelEnv):
    """Every kind of space, with random observations and masks."""

    metadata = {"name": "menagerie"}  # noqa: RUF012

    def __init__(self):
        box = spaces.Box(np.float32([-1, 2]), np.float32([0, 9]))
        mixed = {
            "far": spaces.Box(50, 90, (2, 2), np.float64),
            "kind": spaces.Discrete(3, start=-1),
            "pair": spaces.Tuple([spaces.MultiBinary(2), spaces.MultiDiscrete([2, 3], np.int8)]),
        }
        twin = spaces.Box(0, 20, (3,)), spaces.Discrete(5, start=2)
        self.spaces = {
            "twin_0": twin,
            "twin_1": twin,
            "../<mixed>": (spaces.Dict(mixed), spaces.MultiDiscrete([3, 4], np.int32)),
            "camera": (
                spaces.Box(0, 255, (100, 12, 3), np.uint8),
                spaces.Dict(
                    {"move": box, "lamps": spaces.MultiBinary(2), "aim": spaces.Box(0, 5, (), float)}
                ),
            ),
            "idler": twin,
        }
        self.possible_agents = list(self.spaces)

    def observation_space(self, agent):
        return self.spaces[agent][0]

    def action_space(self, agent):
        return self.spaces[agent][1]

    def reset(self, seed=None, options=None):
        self.agents, self.time, self.rng = list(self.possible_agents), 0, np.random.default_rng(seed)
        for space, _ in self.spaces.values():
            space.seed(int(self.rng.integers(2**31)))
        return self._observe()

    def step(self, actions):
        self.time += 1
        (obs, infos), over = self._observe(), self.time == 12
        self.agents = [] if over else self.agents
        return obs, dict.fromkeys(obs, 1.0), dict.fromkeys(obs, False), dict.fromkeys(obs, over), infos

    def _observe(self):
        obs = {agent: self.observation_space(agent).sample() for agent in self.agents}
        infos = {agent: {} for agent in obs}
        for agent, width in (("twin_0", 5), ("twin_1", 5), ("../<mixed>", 7)):
            infos[agent]["action_mask"] = (self.rng.random(width) < 0.7).astype(np.int8)
        return obs, infos
