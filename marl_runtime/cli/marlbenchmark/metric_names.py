"""A line of `metrics.jsonl` under the old tools' names, and as they printed it."""

from statistics import fmean

from marl_runtime.cli.marlbenchmark.flags import TRANSFORMERS
from marl_runtime.cli.marlbenchmark.folders import scenario_label
from marl_runtime.cli.marlbenchmark.parsing import Flags
from marl_runtime.runs.metrics import Record
from marl_runtime.training.run import Run

Scalars = dict[str, float]
INDIVIDUAL_REWARDS = "individual_rewards"
_RETURNS = {"return": "average_episode_rewards", "eval/return": "eval_average_episode_rewards"}
_ACTOR_CRITIC = {
    "critic_loss": "critic_loss",
    "critic_grad_norm": "critic_grad_norm",
    "policy_loss": "actor_loss",
    "policy_grad_norm": "actor_grad_norm",
}
_Q_LEARNING = {"q_loss": "loss", "q_grad_norm": "grad_norm", "value": "Q_tot"}
_PPO = {
    "critic_loss": "value_loss",
    "policy_loss": "policy_loss",
    "entropy": "dist_entropy",
    "policy_grad_norm": "actor_grad_norm",
    "critic_grad_norm": "critic_grad_norm",
    "ratio": "ratio",
}
_TRUST_REGION = {ours: old for ours, old in _PPO.items() if not ours.startswith("policy_")}
_TRUST_REGION |= {"kl": "kl", "improvement": "loss_improve", "expected_improvement": "expected_improve"}
_OF_SQUARED_ERROR = ("critic_loss", "critic_grad_norm", "loss", "grad_norm")


def old_scalars(flags: Flags, run: Run, record: Record) -> Scalars:
    if not flags.on_policy:
        return _returns(record, "mean") | _off_policy(run, record)
    names = _TRUST_REGION if flags.algorithm_name == "hatrpo" else _PPO
    if _logs_as_one(flags, run):
        learned = [_learned(record, group.name, names) for group in run.team.groups]
        by_name = {name: [own[name] for own in learned if name in own] for name in names.values()}
        return _returns(record, "mean") | {name: fmean(each) for name, each in by_name.items() if each}
    scalars: Scalars = {}
    for index, agent in enumerate(run.env.spec.agents):
        own = _returns(record, str(agent)) | _learned(record, run.team.group_of(agent).name, names)
        scalars |= {f"agent{index}/{key}": value for key, value in own.items()}
    return scalars


def individual_rewards(run: Run) -> Scalars:
    """Each agent's unsummed reward in the latest step. Only the original rules have one."""
    scalars: Scalars = {}
    for index, agent in enumerate(run.env.spec.agents):
        infos = run.last_step.infos[agent] if run.last_step else ()
        if own := [info["individual_reward"] for info in infos if "individual_reward" in info]:
            scalars[f"agent{index}/{INDIVIDUAL_REWARDS}"] = fmean(own)
    return scalars


def console_lines(flags: Flags, run: Run, record: Record) -> list[str]:
    """Worded as people's greps expect."""
    names = f"{scenario_label(run.settings.scenario)} Algo {flags.algorithm_name} Exp {flags.experiment_name}"
    progress = f"total num timesteps {run.step}/{run.settings.steps}, FPS {int(run.step / run.seconds)}."
    returns = _returns(record, "mean")
    if not flags.on_policy:
        return [f"\n Env {names} runs {progress}\n", *(f"{key} is {value}" for key, value in returns.items())]
    rollout = flags.episode_length * run.env.num_envs
    updates = f"{run.step // rollout}/{run.settings.steps // rollout}"
    lines = [f"\n Scenario {names} updates {updates} episodes, {progress}\n"]
    if "return/mean" in record:
        lines.append(f"average episode rewards is {record['return/mean']}")
    if "eval/return/mean" in record:
        whose = {"": "mean"} if _logs_as_one(flags, run) else dict(enumerate(run.env.spec.agents))
        lines += [
            f"eval average episode rewards of agent{index}: {record[f'eval/return/{agent}']}"
            for index, agent in whose.items()
        ]
    return lines


def _logs_as_one(flags: Flags, run: Run) -> bool:
    return len(run.team.groups) == 1 or flags.algorithm_name in TRANSFORMERS


def _returns(record: Record, whose: str) -> Scalars:
    return {old: record[f"{ours}/{whose}"] for ours, old in _RETURNS.items() if f"{ours}/{whose}" in record}


def _learned(record: Record, policy: str, names: dict[str, str]) -> Scalars:
    return {old: record[key] for ours, old in names.items() if (key := f"train/{policy}/{ours}") in record}


def _off_policy(run: Run, record: Record) -> Scalars:
    scalars: Scalars = {}
    for group in run.team.groups:
        own = _learned(record, group.name, _Q_LEARNING)
        if "loss" not in own and (own := _learned(record, group.name, _ACTOR_CRITIC)):
            own["update_actor"] = float("actor_loss" in own)
        # Their squared error is twice ours. Their Huber loss is the same.
        scale = 1 if getattr(group.settings, "huber_delta", 0) else 2
        prefix = f"policy_{run.env.spec.agents.index(group.agents[0])}"
        scalars |= {
            f"{prefix}/{key}": x * (scale if key in _OF_SQUARED_ERROR else 1) for key, x in own.items()
        }
    return scalars
