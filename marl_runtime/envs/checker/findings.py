"""The rules of the checker. Each yields what it finds, with the fix."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Literal

from marl_runtime.envs.adapters.quirks import SHORTEST_TIME_LIMIT
from marl_runtime.envs.checker.trial import Trial
from marl_runtime.envs.contract import EnvSpec
from marl_runtime.envs.wording import name_agents

_LEAST_EPISODES_AT_A_LIMIT = 3


@dataclass(frozen=True)
class Finding:
    level: Literal["error", "warning", "note"]
    """An error breaks training or its repeatability. A warning is often a bug. A note is worth knowing."""
    problem: str
    fix: str


def about_observations(trial: Trial) -> Iterator[Finding]:
    if agents := list(trial.out_of_bounds):
        yield Finding(
            "error",
            f"Outside the declared space, for {name_agents(agents)}: {trial.out_of_bounds[agents[0]]}.",
            "Widen the bounds of the Box, or clip the observation.",
        )
    if frozen := [agent for agent, seen in trial.seen.items() if len(seen) == 1]:
        yield Finding(
            "warning",
            f"Observations never change for {name_agents(frozen)}, in {trial.steps} steps.",
            "Build each observation from the current state. If it is read from a screen, draw the screen "
            "whatever render_mode is.",
        )
    if missing := [agent for agent in trial.spec.agents if agent not in trial.seen]:
        yield Finding(
            "note",
            f"Never alive in {trial.steps} steps: {name_agents(missing)}.",
            "If they should take part, add them to env.agents.",
        )


def about_episodes(trial: Trial) -> Iterator[Finding]:
    if not trial.paid:
        yield Finding(
            "note",
            f"Every reward was 0 in {trial.steps} steps of random play.",
            "If rewards are this rare, expect slow learning, or reward progress too.",
        )
    if not trial.endings:
        yield Finding(
            "note",
            f"No episode ended in {trial.steps} steps.",
            "Evaluation needs episodes that end. If these never do, truncate them at a time limit.",
        )
        return
    longest = max(length for length, _ in trial.endings)
    at_limit = [truncated for length, truncated in trial.endings if length == longest]
    # A board that fills up ends at a fixed length too, and that is a true end.
    piles_up = len(at_limit) >= max(_LEAST_EPISODES_AT_A_LIMIT, len(trial.endings) / 4)
    if piles_up and not any(at_limit) and longest >= SHORTEST_TIME_LIMIT and not trial.spec.turn_based:
        yield Finding(
            "warning",
            f"A time limit seems to be reported as termination: {len(at_limit)} of {len(trial.endings)} "
            f"episodes terminated at exactly step {longest}, and none lasted longer.",
            "Set truncations, not terminations, when time runs out. Otherwise learners take the last state "
            "to be worth nothing. If the task really ends at that step, leave it.",
        )


def about_rewards(trial: Trial, disagreements: Iterable[str | None]) -> Iterator[Finding]:
    if disagreement := next(filter(None, disagreements), None):
        yield Finding(
            "warning",
            f"env.rewards and last() disagree: {disagreement}.",
            "In each step(), set the mover's _cumulative_rewards to 0, call _clear_rewards(), set this "
            "move's rewards, and then call _accumulate_rewards(). A wrapper should change both.",
        )
    if trial.paid and trial.paid_alike and trial.ended_early and not trial.spec.common_reward:
        early = [agent for agent in trial.spec.agents if agent in trial.ended_early]
        yield Finding(
            "note",
            f"This looks like a common reward: all present agents were always paid alike, and "
            f"{name_agents(early)} ended before the episode did.",
            'If it is the team\'s reward, set metadata["common_reward"] = True, or train with --set '
            "common_reward=true. An agent then learns from what the team earns after its own end.",
        )


def about_seeding(first: Trial, fresh_copy: Trial, same_copy: Trial | None) -> Iterator[Finding]:
    """`first` was played again from its seed, on a new env and on the env that it had used."""
    if (step := _first_difference(first, fresh_copy)) is not None:
        yield Finding(
            "error",
            f"Seeding does not repeat: two runs with one seed and the same actions differ at step {step}.",
            "Draw all randomness from a generator made in reset(), as in np.random.default_rng(seed).",
        )
    elif same_copy and (step := _first_difference(first, same_copy)) is not None:
        yield Finding(
            "warning",
            f"An episode depends on the ones before it: with one seed, a used env differs at step {step}.",
            "Set every changing attribute in reset(). If the env is meant to remember, as a curriculum is, "
            "give it state_dict() and load_state_dict(state), so that a resumed run keeps it.",
        )


def about_state(spec: EnvSpec) -> Iterator[Finding]:
    if spec.state_fault:
        yield Finding(
            "warning",
            f"state() fails, so critics will read the joined observations: {spec.state_fault}",
            "Make state() work from reset() to the last step, also once agents have ended.",
        )


def _first_difference(first: Trial, second: Trial) -> int | None:
    pairs = zip(first.trace, second.trace, strict=False)
    return next((step for step, (one, other) in enumerate(pairs) if one != other), None)
