"""How each side stands against random play and past policies, which plain returns cannot show."""

import logging
import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from marl_runtime.config.plan import Plan
from marl_runtime.config.sides import Sides, apparent_sides, learning_sides
from marl_runtime.envs.contract import Step
from marl_runtime.envs.wording import name_agents
from marl_runtime.learners.settings import AgentSettings
from marl_runtime.learners.sides import MOSTLY_CANCELS, SideWatch, opposed_sides
from marl_runtime.learners.team import Team
from marl_runtime.runs.metrics import Record
from marl_runtime.training.competition.pool import Pool
from marl_runtime.training.competition.ratings import compare, outcome_rates, performance_rating, side_returns
from marl_runtime.training.evaluation import Evaluation

STANDINGS_PREFIXES = ("eval/vs_random/", "eval/vs_past/", "eval/rating/")
_MOST_EPISODES = 1000
_RANDOM = -1  # In the place of a snapshot's step.
_MOST_RATED_SIDES = 8
_KEPT, _MET = 10, 3  # Snapshots.
_SHARE_OF_TRAINING = 0.1


class Standings:
    def __init__(self, plan: Plan, team: Team, device: torch.device) -> None:
        self._agents, self._team = plan.agents, team
        self.sides: Sides = plan.sides
        """Empty in a cooperative game, and until the first episodes have shown them."""
        self.watch = None if self.sides else SideWatch(list(plan.agents), int(plan.run.num_envs))
        self.metrics: Record = {}
        """Of the latest evaluation."""
        self.best: dict[str, tuple[float, int]] = {}
        """For each side, the rating and the step of its best policies."""
        self._pool = Pool(team, _KEPT, device)
        self._returns: dict[tuple[str, int, int], np.ndarray] = {}
        """By side, the step of its policies, and the step of all its opponents'."""
        self._ratings: dict[tuple[str, int], float] = {}

    @property
    def rated(self) -> Sides:
        """Against opponents that never change, plain returns show progress."""
        sides = learning_sides(self.sides, self._agents)
        return sides if 1 < len(sides) <= _MOST_RATED_SIDES else {}

    def observe(self, step: Step) -> None:
        """A step of training."""
        if self.watch:
            self.watch.observe(step)
            if self.watch.is_full:
                self.settle_sides()

    def settle_sides(self) -> None:
        """From the episodes so far. If they are few and show nothing, the watch goes on."""
        if not self.watch:
            return
        returns, self.sides = self.watch.returns, apparent_sides(self._agents, self.watch.returns)
        if self.sides or self.watch.is_full:
            self.watch = None
        if len(learning_sides(self.sides, self._agents)) > 1 and opposed_sides(returns, MOSTLY_CANCELS):
            logging.getLogger("marl_runtime").warning(
                "This looks like a zero-sum game between %s. Sides that meet only each other's latest "
                "policies tend to cycle, or to settle on one line of play. Set self_play = true.",
                name_agents(list(self.sides)),
            )

    def evaluate(
        self, step: int, greedy: bool, played: Evaluation, play: Callable[[Team, int], Evaluation]
    ) -> None:
        """`played` is the team among itself. `play` plays a team for about so many episodes."""
        sides, earlier = self.rated, list(self._pool.snapshots)
        if not sides or step in earlier:
            return
        met = sorted(
            {earlier[index] for index in np.linspace(len(earlier) - 1, 0, _MET, dtype=int) if earlier}
        )
        budget = _SHARE_OF_TRAINING * (step - max(earlier, default=0)) / (len(sides) * (1 + len(met)))
        episodes = min(math.ceil(budget / played.lengths.mean()), _MOST_EPISODES)
        teams = {_RANDOM: self._at_random(), step: self._team.acting(greedy)} | self._pool.snapshots

        def match(steps: dict[str, int]) -> dict[str, np.ndarray]:
            team = teams[step]
            for side, agents in sides.items():
                team = team if steps[side] == step else team.replaced_by(teams[steps[side]].only(agents))
            return self._note(steps, play(team, episodes))

        self._note(dict.fromkeys(sides, step), played)
        if not earlier:
            match(dict.fromkeys(sides, _RANDOM))
            self._ratings = {(side, _RANDOM): 0.0 for side in sides}
        self.metrics = {}
        for side in sides:
            for kind, steps in (("random", [_RANDOM]), ("past", met)):
                found = [match(dict.fromkeys(sides, other) | {side: step}) for other in steps]
                if found:
                    returns = {name: np.concatenate([x[name] for x in found]) for name in self.sides}
                    numbers = {"return": float(returns[side].mean())} | outcome_rates(returns, side)
                    self.metrics |= {f"eval/vs_{kind}/{name}/{side}": x for name, x in numbers.items()}
        for side in sides:
            self.metrics[f"eval/rating/{side}"] = self._ratings[side, step] = self._rating(side, step)
        self._keep(step, greedy)

    def bettered_before(self, step: int) -> set[str]:
        """The policies whose side was rated higher before. Sides that share weights count as one."""
        sides, earlier = self.rated, set()
        for names in self._sharing_weights():
            rating = float(np.mean([self._ratings[name, step] for name in names]))
            if rating >= self.best.get(names[0], (-math.inf, 0))[0]:
                self.best |= dict.fromkeys(names, (rating, step))
            else:
                earlier |= {self._team.group_of(agent).name for name in names for agent in sides[name]}
        return earlier

    def state_dict(self) -> dict[str, Any]:
        return {
            "sides": {name: [list(self._agents).index(x) for x in side] for name, side in self.sides.items()},
            "watch": self.watch and self.watch.state_dict(),
            "pool": self._pool.state_dict(),
            "tables": [self.metrics, self.best, self._returns, self._ratings],
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        agents = list(self._agents)
        self.sides = {name: tuple(agents[index] for index in side) for name, side in state["sides"].items()}
        if self.watch and state["watch"]:
            self.watch.load_state_dict(state["watch"])
        else:
            self.watch = None
        self._pool.load_state_dict(state["pool"])
        self.metrics, self.best, returns, self._ratings = state["tables"]
        self._returns = {key: each.copy() for key, each in returns.items()}

    def _at_random(self) -> Team:
        settings = AgentSettings(algo="random")
        return Team([replace(x, settings=settings, network=None, team_model=None) for x in self._team.groups])

    def _note(self, steps: dict[str, int], played: Evaluation) -> dict[str, np.ndarray]:
        """A match counts for each side whose opponents were all from one step."""
        returns = side_returns(played, self.sides)
        for side, own in steps.items():
            if len(others := {step for name, step in steps.items() if name != side}) == 1:
                self._returns[side, own, others.pop()] = returns[side][:_MOST_EPISODES].astype(np.float32)
        return returns

    def _rating(self, side: str, step: int) -> float:
        return performance_rating(
            [
                compare(self._returns[side, step, opponents], returns, self._ratings[side, rival])
                for (name, rival, opponents), returns in self._returns.items()
                if name == side and rival != step and (side, step, opponents) in self._returns
            ]
        )

    def _keep(self, step: int, greedy: bool) -> None:
        self._pool.add(step, greedy)
        kept = {_RANDOM, *self._pool.snapshots}
        self._returns = {key: x for key, x in self._returns.items() if kept.issuperset(key[1:])}
        self._ratings = {key: x for key, x in self._ratings.items() if key[1] in kept}

    def _sharing_weights(self) -> list[list[str]]:
        together = [[name] for name in self.rated]
        for linked in self._team.linked():
            agents = {agent for group in linked for agent in group.agents}
            joined = [x for x in together if any(agents.intersection(self.sides[name]) for name in x)]
            if len(joined) > 1:
                together = [x for x in together if x not in joined] + [[name for x in joined for name in x]]
        return together
