"""The one loop body: training and evaluation both run it."""

from collections.abc import Callable, Sequence

from marl_runtime.envs.contract import AgentID, Step, VectorEnv
from marl_runtime.envs.trees import Tree
from marl_runtime.learners.base import Learner
from marl_runtime.learners.off_policy.base import OffPolicy


def start(env: VectorEnv, learners: Sequence[Learner], seed: int) -> None:
    env.reset(seed)
    for learner in learners:
        learner.start(env.frame)


def advance(
    env: VectorEnv, learners: Sequence[Learner], on_step: Callable[[Step], None] | None = None
) -> Step:
    """Merge the learners' actions, step every env once, and show the result to `on_step` and each learner."""
    actions: dict[AgentID, Tree] = {}
    for learner in learners:
        actions.update(learner.act(env.frame))
    for learner in learners:
        learner.see_actions(actions)

    def catch_up() -> None:
        for learner in learners:
            if isinstance(learner, OffPolicy):
                learner.catch_up()

    env.meanwhile(catch_up)
    step = env.step(actions)
    catch_up()
    if on_step:
        on_step(step)
    for learner in learners:
        learner.observe(step)
    return step
