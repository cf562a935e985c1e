"""Running the checker's trials and rules on one scenario."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from marl_runtime.envs.checker import findings
from marl_runtime.envs.checker.findings import Finding
from marl_runtime.envs.checker.trial import Trial
from marl_runtime.envs.contract import EnvSpec, VectorEnv
from marl_runtime.envs.info_metrics import info_means
from marl_runtime.errors import EnvError

_NUM_ENVS = 4
_SECONDS_PER_TRIAL = 3.0
_LEVELS = ("error", "warning", "note")


@dataclass
class Report:
    spec: EnvSpec
    findings: list[Finding] = field(default_factory=list)
    steps_per_second: float | None = None
    """Steps of one env with all its agents, in one process. None where the env failed."""
    info_metrics: dict[str, float] = field(default_factory=dict)
    """What a run would log from the infos, with the means of random play."""

    @property
    def works(self) -> bool:
        return all(finding.level != "error" for finding in self.findings)


def check_env(make: Callable[[int], VectorEnv], steps: int = 1000) -> Report:
    """Play up to `steps` random steps on the vector envs that `make(num_envs)` builds."""
    with make(_NUM_ENVS) as env, make(_NUM_ENVS) as fresh:
        report = Report(env.spec, list(findings.about_state(env.spec)))
        try:
            # One step first, so that compiling is not timed; on both copies, so that their pasts agree.
            for copy in (env, fresh):
                Trial(copy, seed=1, steps=1)
            first = Trial(env, 0, steps, _SECONDS_PER_TRIAL)
            report.steps_per_second = first.steps * _NUM_ENVS / first.seconds_stepping
            report.info_metrics = info_means({name: np.array(each) for name, each in first.infos.items()})
            report.findings += [*findings.about_observations(first), *findings.about_episodes(first)]
            is_aec = env.spec.turn_based and not env.spec.compiled
            disagreements = env.get_attr("reward_disagreement") if is_aec else []
            report.findings += findings.about_rewards(first, disagreements)
            replayed = None if env.carries_state else Trial(env, 0, first.steps)
            report.findings += findings.about_seeding(first, Trial(fresh, 0, first.steps), replayed)
        except EnvError as error:
            fix = "Change the env so that it runs, and returns what its spaces declare. Then check again."
            report.findings.append(Finding("error", str(error), fix))
    report.findings.sort(key=lambda finding: _LEVELS.index(finding.level))
    return report
