"""`load_critics`: what a run's learners expect to earn from given observations."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch

from marl_runtime.envs.contract import AgentID, EnvSpec, Frame
from marl_runtime.errors import UsageError
from marl_runtime.experiments.saved_runs import Folder, Scenario
from marl_runtime.learners.base import Context, Learner
from marl_runtime.learners.team import Team
from marl_runtime.references.holding import holding_code
from marl_runtime.training.plain_frames import ByAgent, PlainFrames, batch_of_one
from marl_runtime.training.saved_learners import load_learners


class Critics:
    def __init__(self, team: Team, learners: Sequence[Learner], spec: EnvSpec) -> None:
        self._team, self._learners, self._spec = team.acting(True), learners, spec
        self._frames = PlainFrames(team, [*map(str, spec.agents)], frozenset(map(str, spec.masked_agents)))

    def values(self, observations: Any, infos: Any = None, state: Any = None) -> dict[AgentID, Any]:
        """The discounted return that each learning agent expects, in the env's units.

        Args:
            observations: One step's dict, which gives a number for each agent. Or a list of them from the
                start of an episode on, which gives arrays, with NaN where an agent is absent.
            infos: Needed only if they hold the action masks. A list if `observations` is one, like `state`.
            state: The env's `state()`, if the critics read it.
        """
        if isinstance(observations, Mapping):
            arrays = self.values([observations], [infos], [state])
            return {agent: float(array[0]) for agent, array in arrays.items()}
        infos, states = ([None] * len(observations) if x is None else x for x in (infos, state))
        if not len(observations) == len(infos) == len(states) > 0:
            raise UsageError(
                "values takes one step, or equally long lists of observations, infos and states."
            )
        frames = list(map(self._frame, observations, infos, states))
        found = {}
        with torch.no_grad(), torch.random.fork_rng([]):
            torch.default_generator.manual_seed(0)  # For agents that act at random.
            players = self._team.players(Context(self._spec, 1))
            actions = [{a: x for player in players for a, x in player.act(frame).items()} for frame in frames]
            for learner in self._learners:
                if (values := learner.values(frames, actions)) is not None:
                    agents = [agent for group in learner.groups for agent in group.agents]
                    for agent, column in zip(agents, values.T, strict=True):
                        present = torch.tensor([bool(frame.alive[agent][0]) for frame in frames])
                        found[agent] = column.where(present, torch.nan).numpy()
        known = {name: agent for step in observations for name, agent in self._frames.known(step).items()}
        return {agent: found[name] for name, agent in known.items() if name in found}

    def _frame(self, observations: ByAgent, infos: ByAgent | None, state: Any) -> Frame:
        frame = self._frames.frame(self._spec.agents, observations, infos)
        readers = (getattr(learner, "reader", None) for learner in self._learners)
        if self._spec.state_space is not None and any(x and x.reads_state for x in readers):
            if state is None:
                raise UsageError("This run's critics read the env's state. Pass state=env.state().")
            frame.state = batch_of_one("The state", self._spec.state_space, state)
        return frame


def load_critics(run: Folder, *, scenario: Scenario | None = None, trust: bool = False) -> Critics:
    """The critics of a run's newest checkpoint, on the CPU.

    Args:
        run: The run folder.
        scenario: Needed only if the one that the run names cannot be imported. It tells what the state is.
        trust: Open a run that names code, although this user did not train it.
    """
    with holding_code():
        return Critics(*load_learners(run, scenario, trust))
