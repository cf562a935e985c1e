"""Every setting that an agent can have. Nothing here imports torch."""

from itertools import pairwise
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field

from marl_runtime.networks.settings import (
    ANY_CASE,
    Activation,
    Auto,
    Layers,
    NetworkSettings,
    PartName,
    Settings,
    Whole,
    Width,
    Widths,
)

LEARNER_WIDE = "learner-wide"
"""Marks a setting that all agents of a learner have in common. Agents that differ in one learn apart."""

Rate = Annotated[float, Field(ge=0)]
Fraction = Annotated[float, Field(ge=0, le=1)]
Count = Annotated[Whole, Field(ge=0)]
Positive = Annotated[Whole, Field(ge=1)]


def _in_order(points: tuple[tuple[int, float], ...]) -> tuple[tuple[int, float], ...]:
    if not points or any(later <= earlier for (earlier, _), (later, _) in pairwise(points)):
        raise ValueError("a schedule whose steps rise, such as [[0, 0.1], [1e6, 0.01]]")
    return points


Scheduled = Rate | Annotated[tuple[tuple[Count, Rate], ...], AfterValidator(_in_order)]
"""A number, or [step, value] points that are joined by straight lines."""
ScheduledFraction = Fraction | Annotated[tuple[tuple[Count, Fraction], ...], AfterValidator(_in_order)]
Label = Annotated[str, BeforeValidator(lambda value: str(value) if type(value) is int else value)]
Twin = Annotated[Literal["none", "heads", "networks"], ANY_CASE, LEARNER_WIDE]

_SHARING_WORDS = {
    "auto": "auto",
    **dict.fromkeys(("true", "yes", "on"), True),
    **dict.fromkeys(("false", "no", "off", "none"), False),
}


def _not_zero(value: Any) -> Any:
    if value == 0:
        raise ValueError("greater than 0")
    return value


def _sharing(value: Any) -> Any:
    """Taken as a policy's name, a quoted "false" would make its agents share."""
    return _SHARING_WORDS.get(value.strip().lower(), value) if isinstance(value, str) else value


class AgentSettings(Settings):
    algo: str
    """The algorithm: a [built-in one](algorithms.md), or [your own](extending.md) as `file.py:Class`. It also
    chooses the defaults of the other settings."""
    team: Annotated[Label, LEARNER_WIDE] = ""
    """Agents of different teams learn apart: no common critic, mixer or reward. Where nobody names one,
    VDN, QMIX and team models give a team to each side that random play shows to be opposed."""
    common_reward: Annotated[bool, LEARNER_WIDE] = False
    """The team shares one reward, which each agent learns from until the episode ends, even after its own
    end. An env turns it on with `metadata["common_reward"]`."""


class ScriptedSettings(AgentSettings):
    function: str
    """`module:name` or `file.py:name` of a function from one observation to one action."""


class FrozenSettings(AgentSettings):
    source: str
    """The run folder whose last policy plays this agent. It is copied into the new run."""
    source_agent: Label = ""
    """Which agent of that run, if not the one with the same name."""
    greedy: bool = True
    """Take the best action during training too, instead of sampling."""


class LearningSettings(NetworkSettings, AgentSettings):
    preset: Annotated[Literal["auto", "general", "mpe", "self_play", "paper"], ANY_CASE] = "auto"
    """Which [set of defaults](#presets) to take. `"auto"` is `"mpe"` in the MPE's own scenarios. In all
    others it is `"general"`, or `"self_play"` with that setting."""
    share: Annotated[bool | str, BeforeValidator(_sharing)] = "auto"
    """`"auto"`: agents with equal spaces and settings share a policy. `true` insists that the agents of this
    table do, `false` gives each its own, and any other name makes one policy of the agents that bear it."""
    init_from: str = ""
    """A run folder whose last policy gives the starting weights, with its critic or mixer if that fits."""
    source_agent: Label = ""
    """Which agent of that run, if not the one with the same name."""
    lr: Scheduled = 1e-3
    """Adam's step size for the policy."""
    lr_decay: bool = False
    """Let step sizes that have no schedule fall linearly to 0 over the run."""
    adam_eps: Annotated[float, Field(gt=0)] = 1e-5
    """Adam's epsilon."""
    weight_decay: Rate = 0.0
    """Adam's L2 penalty."""
    max_grad_norm: Rate = 10.0
    """Each network's gradient is clipped to this norm; 0 turns clipping off."""
    gamma: Annotated[Fraction, LEARNER_WIDE] = 0.99
    """The discount."""
    bootstrap_time_limits: Annotated[bool | Auto, LEARNER_WIDE] = "auto"
    """Value what a truncated episode reached; `false` treats a time limit as a real end. `"auto"` bootstraps,
    except from [a clock that has run out](algorithms.md#time-limits)."""
    bound_values: Annotated[bool, LEARNER_WIDE] = True
    """Hold the values that are bootstrapped from within what the rewards seen so far allow."""
    normalize_rewards: Annotated[bool, LEARNER_WIDE] = True
    """Centre and scale rewards by running statistics, in a way that keeps the best policy the same."""
    huber_delta: Annotated[Rate, LEARNER_WIDE] = 0.0
    """Value errors beyond this count linearly; 0 keeps the squared error."""
    normalize_values: bool = False
    """Fit value targets after standardising them by running statistics."""


class CriticSettings(Settings):
    critic: PartName = "mlp"
    """The critic's network: `"mlp"`, [your own](extending.md#models-and-critics), or a
    [team model](team-models.md) such as `"attention"`."""
    critic_input: Annotated[Literal["auto", "state", "joined", "agent_specific", "own"], ANY_CASE] = "auto"
    """The env's `state()`, all agents' observations joined, or the agent's own. `"auto"` takes the state
    where it works, and the joined observations otherwise. `"agent_specific"` adds the agent's own to that."""
    critic_hidden: Widths | Auto = "auto"
    """The critic's hidden layers; `"auto"` follows `hidden`."""
    critic_lr: Scheduled | Auto = "auto"
    """The critic's step size; `"auto"` follows `lr`."""
    share_critic: bool = True
    """Policies whose central critics would be alike use one, with an output for each agent."""


class PPOSettings(CriticSettings, LearningSettings):
    lr: Scheduled = 2e-3
    lr_decay: bool = True
    normalize_values: bool = True
    rollout_length: Annotated[Positive | Auto, LEARNER_WIDE] = "auto"
    """Steps of each env between updates. `"auto"`: 2,500 over all envs, at least 25 each, within 512 MiB."""
    epochs: Annotated[Positive, Field(le=1000), LEARNER_WIDE] = 4
    """Passes over each rollout; at most 1,000."""
    minibatches: Annotated[Positive, Field(le=100_000), LEARNER_WIDE] = 4
    """Gradient steps in each pass; at most 100,000, and cut to the rollout's number of steps or chunks."""
    chunk_length: Annotated[Positive | Auto, LEARNER_WIDE] = "auto"
    """The most steps that a recurrent network is trained through. A rollout is cut into equal chunks.
    `"auto"` is 125, or the time limit if shorter, and makes an automatic rollout at least as long."""
    gae_lambda: Annotated[Fraction, LEARNER_WIDE] = 0.95
    """The lambda of generalised advantage estimation."""
    clip: Annotated[Scheduled, AfterValidator(_not_zero)] = 0.2
    """How far the probability ratio may move from 1 before it stops paying."""
    entropy_coef: Scheduled = 0.01
    """Weight of the entropy bonus."""
    entropy_decay: bool = False
    """Let that weight fall linearly to 0 over the run, unless it has a schedule."""
    magnet_coef: Annotated[Scheduled, LEARNER_WIDE] = 0.0
    """Weight of the KL divergence from [a slow average of the policy](competitive-games.md#the-defaults)."""
    magnet_tau: Annotated[Fraction, LEARNER_WIDE] = 0.05
    """How far that average moves towards the policy at each update."""
    bound_penalty: Scheduled = 1.0
    """Weight of the squared distance by which a Box action's mean or standard deviation passes its bounds."""
    std_lr_factor: Rate = 10.0
    """The standard deviations of Box actions learn at this many times `lr`."""
    value_clip: Annotated[Rate, LEARNER_WIDE] = 0.0
    """How far a value may move in one update before it stops paying; 0 turns that off."""
    popart: Annotated[bool, LEARNER_WIDE] = False
    """Whenever the statistics of `normalize_values` change, rescale the critic's last layer so that its
    predictions do not. Not for a `critic` of your own, unless it is a team model."""
    value_coef: Annotated[Scheduled, LEARNER_WIDE] = 1.0
    """Scale of the critic's loss."""


class ReplaySettings(LearningSettings):
    activation: Activation = "relu"
    buffer_size: Annotated[Positive | Auto, LEARNER_WIDE] = "auto"
    """Env steps kept, plus one for each episode's last frame. `"auto"`: 200,000, within 1 GiB."""
    batch_size: Annotated[Positive, LEARNER_WIDE] = 256
    """Env steps in each update. Windows of several steps are drawn until they hold about as many. The default
    shrinks, to 32 at least, so that a batch holds no more than 8 million observed numbers."""
    sequence_length: Annotated[Positive, LEARNER_WIDE] = 8
    """With a recurrent network or `td_lambda`, episodes are cut into windows of at most this many steps."""
    burn_in: Annotated[Count, Field(le=100_000), LEARNER_WIDE] = 10
    """Earlier steps replayed before a window, to warm the hidden state up."""
    updates_per_step: Annotated[Rate, Field(le=100), LEARNER_WIDE] = 0.04
    """Updates for each env step, however many envs there are; at most 100."""
    warmup_steps: Annotated[Count | Auto, LEARNER_WIDE] = 1000
    """Env steps of random play before the first update. `"auto"`: 2% of the run, from 1,000 to 20,000."""
    tau: Annotated[ScheduledFraction, LEARNER_WIDE] = 0.02
    """How far target networks move towards the trained ones; 1 is a copy."""
    target_interval: Annotated[Positive, LEARNER_WIDE] = 1
    """Policy updates between such moves."""
    epsilon_start: Fraction = 1.0
    """The chance of a random action at first."""
    epsilon_end: Fraction = 0.05
    """The chance of a random action after `epsilon_steps`."""
    epsilon_steps: Count = 50_000
    """Env steps over which it falls."""
    prioritized: Annotated[bool, LEARNER_WIDE] = False
    """Replay windows with large errors more often."""
    priority_alpha: Annotated[Rate, LEARNER_WIDE] = 0.6
    """The power of the error in a priority."""
    priority_beta: Annotated[Fraction, LEARNER_WIDE] = 0.4
    """The power of the importance weights at first. It rises to 1 over the run."""
    priority_eps: Annotated[float, Field(gt=0), LEARNER_WIDE] = 1e-6
    """Added to each error, so that every window can be drawn."""
    priority_max_weight: Annotated[Fraction, LEARNER_WIDE] = 0.9
    """A window's error is this much of its largest error, and the rest of its mean."""


class ActorCriticSettings(CriticSettings, ReplaySettings):
    twin: Twin = "none"
    """Take targets from the smaller of two values: two heads on one critic, or two whole critics."""
    n_step: Annotated[Positive, Field(le=1000), LEARNER_WIDE] = 3
    """Steps of real rewards in a critic's target, before it bootstraps."""
    critic_actions: Annotated[Literal["all", "learner"], ANY_CASE, LEARNER_WIDE] = "all"
    """A central critic reads the actions of all the env's agents, or only those of its own learner's."""
    policy_delay: Annotated[Positive, LEARNER_WIDE] = 1
    """Critic updates for each policy update."""
    other_actions: Annotated[Literal["policy", "buffer"], ANY_CASE, LEARNER_WIDE] = "policy"
    """In an agent's loss, the others act as their policies now would, or as they did in the buffer."""
    action_blur: Fraction = 1.0
    """The critic's gradient is taken up to this far from a drawn discrete action towards a random one. At 0,
    plain straight-through Gumbel-softmax, a policy can stick where the critic is flat."""


class DDPGSettings(ActorCriticSettings):
    epsilon_end: Fraction = 0.2
    action_noise: Scheduled = 0.2
    """Standard deviation of the exploration noise on Box actions, where the bounds are -1 and 1."""
    target_noise: Scheduled = 0.0
    """The same for target actions. Above 0, discrete target actions are sampled, not greedy."""
    output_penalty: Scheduled = 3e-3
    """Weight of the mean square of the policy's outputs, which keeps them from saturating."""


class TD3Settings(DDPGSettings):
    twin: Twin = "networks"
    policy_delay: Annotated[Positive, LEARNER_WIDE] = 2
    target_noise: Scheduled = 0.2


class SACSettings(ActorCriticSettings):
    twin: Twin = "networks"
    epsilon_start: Fraction = 0.0
    epsilon_end: Fraction = 0.0
    alpha: Annotated[float, Field(gt=0)] = 0.05
    """Weight of the entropy, at first."""
    tune_alpha: bool = True
    """Adjust `alpha` to hold the entropy at its target."""
    target_entropy: ScheduledFraction = 0.3
    """For discrete actions, as a share of the greatest possible. For Box actions it is -1 a dimension."""


class QSettings(ReplaySettings):
    normalize_values: Annotated[bool, LEARNER_WIDE] = False
    """As above. A Q-learner's agents have one loss, so they have this in common."""
    td_lambda: Annotated[Fraction, LEARNER_WIDE] = 0.6
    """The lambda of Peng's Q(lambda) targets, which reach to a window's end. 0 gives one-step targets."""
    advantage_learning: Annotated[float, Field(ge=0, lt=1), LEARNER_WIDE] = 0.0
    """Widens the gaps between the best action's output and the others' by 1 / (1 - this)."""
    double_q: Annotated[bool, LEARNER_WIDE] = True
    """Choose the next action with the trained network, and value it with the target."""


class QMixSettings(QSettings):
    mixer: Annotated[PartName, LEARNER_WIDE] = "monotonic"
    """QMIX's own mixer, or [your own](extending.md#mixers)."""
    mixer_width: Annotated[Width, LEARNER_WIDE] = 32
    """Width of the mixer's hidden layer."""
    mixer_warmup: Annotated[Fraction, LEARNER_WIDE] = 0.0
    """The share of the run over which QMIX's own mixer takes over from VDN's sum. A mixer that learns faster
    than the agents comes to ignore those that are still wrong, and they then stay so."""
    hypernet_hidden: Annotated[Layers, LEARNER_WIDE] = (64,)
    """Hidden layers of the networks that make the mixer's weights; may be empty."""
