"""OpenSpiel's poker games as PettingZoo envs, and a trained team's exact exploitability in them."""

import os
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyspiel
from gymnasium import spaces
from pettingzoo import AECEnv

from marl_runtime import load_policy


class Poker(AECEnv):
    metadata = {"name": "poker", "render_modes": []}  # noqa: RUF012

    def __init__(self, game: str = "kuhn_poker") -> None:
        self.game = pyspiel.load_game(game)
        self.possible_agents = [f"player_{number}" for number in range(self.game.num_players())]
        actions, (width,) = self.game.num_distinct_actions(), self.game.information_state_tensor_shape()
        self._actions = spaces.Discrete(actions)
        self._observations = spaces.Dict(
            {"observation": spaces.Box(0, 1, (width,)), "action_mask": spaces.MultiBinary(actions)}
        )

    def observation_space(self, agent: str) -> spaces.Space:
        return self._observations

    def action_space(self, agent: str) -> spaces.Space:
        return self._actions

    def reset(self, seed: int | None = None, options: Any = None) -> None:
        self.position, self._rng = self.game.new_initial_state(), np.random.default_rng(seed)
        self.agents = list(self.possible_agents)
        self.rewards, self._cumulative_rewards = (
            dict.fromkeys(self.agents, 0.0),
            dict.fromkeys(self.agents, 0.0),
        )
        self.terminations, self.truncations = (
            dict.fromkeys(self.agents, False),
            dict.fromkeys(self.agents, False),
        )
        self.infos = {agent: {} for agent in self.agents}
        self._deal()

    def observe(self, agent: str) -> dict[str, np.ndarray]:
        return observation(self.position, self.possible_agents.index(agent))

    def step(self, action: int | None) -> None:
        if self.terminations[self.agent_selection]:
            self._was_dead_step(action)
        else:
            self.position.apply_action(int(action))
            self._deal()

    def _deal(self) -> None:
        while self.position.is_chance_node():
            cards = self.position.legal_actions()  # In poker all are equally likely.
            self.position.apply_action(cards[self._rng.integers(len(cards))])
        if self.position.is_terminal():
            self.rewards = dict(zip(self.agents, self.position.returns(), strict=True))
            self.terminations = dict.fromkeys(self.agents, True)
            self._accumulate_rewards()
        else:
            self.agent_selection = self.agents[self.position.current_player()]


def observation(position: pyspiel.State, player: int) -> dict[str, np.ndarray]:
    mask = np.zeros(position.num_distinct_actions(), np.int8)
    mask[position.legal_actions(player)] = 1
    return {
        "observation": np.array(position.information_state_tensor(player), np.float32),
        "action_mask": mask,
    }


def _decisions(position: pyspiel.State) -> Iterator[pyspiel.State]:
    if position.is_player_node():
        yield position
    for action in position.legal_actions():
        yield from _decisions(position.child(action))


def exploitability(run: str | os.PathLike[str], game: str) -> float:
    """Half of NashConv, in chips a hand, of the team's sampled play."""
    rules, team, table = pyspiel.load_game(game), load_policy(run), {}
    for position in _decisions(rules.new_initial_state()):
        if (known := position.information_state_string()) not in table:
            agent = f"player_{position.current_player()}"
            chances = team.action_probabilities({agent: observation(position, position.current_player())})[
                agent
            ]
            table[known] = [
                (x, float(chances[x]) / chances.sum(dtype=float)) for x in position.legal_actions()
            ]
    return pyspiel.exploitability(rules, table)
