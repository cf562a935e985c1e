"""The old tools' recipes as our settings. All are spelt out, so that no tuned default can change them."""

import math
from dataclasses import dataclass, field
from typing import Any

from marl_runtime.cli.marlbenchmark.flags import OUR_NAMES, OVER_EPISODES, TRANSFORMERS
from marl_runtime.cli.marlbenchmark.parsing import Flags, warn
from marl_runtime.errors import UsageError

_MOST_LAYERS = 64


@dataclass
class Recipe:
    flags: Flags
    values: dict[str, Any] = field(default_factory=dict)
    sources: dict[str, tuple[str, ...]] = field(default_factory=dict)
    """The flags that ask for each setting. Those that only convert its unit are left out."""

    def put(self, key: str, value: Any, *sources: str) -> None:
        self.values[key], self.sources[key] = value, sources

    def fix(self, **values: Any) -> None:
        for key, value in values.items():
            self.put(key, value)

    def copy(self, applies: bool = True, **names: str) -> None:
        """Settings that are a flag's value. Where the flag does not apply, they are its default."""
        for key, name in names.items():
            if applies:
                self.put(key, getattr(self.flags, name), name)
            else:
                self.put(key, self.flags.table[name].default)

    def switch(self, key: str, switch: str, name: str, otherwise: Any) -> None:
        """A setting that is the flag `name` while `switch` is on."""
        if getattr(self.flags, switch):
            self.put(key, getattr(self.flags, name), switch, name)
        else:
            self.put(key, otherwise, switch)

    def typed_sources(self, key: str) -> list[str]:
        return [name for name in self.sources[key] if name in self.flags.typed]


def add_training(recipe: Recipe, num_envs: int, time_limit: int | None) -> None:
    """Everything but the task. `num_envs` and `time_limit` are the run's own, whoever set them."""
    recipe.fix(algo=OUR_NAMES[recipe.flags.algorithm_name])
    recipe.copy(seed="seed")
    if "n_training_threads" in recipe.flags.typed:  # Results do not depend on it, so all cores may help.
        recipe.copy(threads="n_training_threads")
    recipe.copy(lr="lr", adam_eps="opti_eps", gamma="gamma", max_grad_norm="max_grad_norm")
    recipe.switch("huber_delta", "use_huber_loss", "huber_delta", 0.0)
    recipe.fix(preset="paper", bootstrap_time_limits=True)
    recipe.put("share", "auto" if recipe.flags.share_policy else False, "share_policy")
    if recipe.flags.algorithm_name in TRANSFORMERS:
        _transformer(recipe)
    else:
        _network(recipe)
    recipe.fix(layer_norm=True, rnn_skip=False, normalize_obs=False, agent_id=False)
    recipe.fix(initial_std=1.0, eval_epsilon=0.0)
    if recipe.flags.on_policy:
        _on_policy_schedule(recipe, num_envs)
        _ppo(recipe)
    else:
        _off_policy(recipe, num_envs, time_limit or recipe.flags.episode_length)
    recipe.copy(recipe.values["rnn"] != "none", rnn_layers="recurrent_N")


def _layers(flags: Flags, width: str, depth: str, more: int) -> list[int]:
    count = getattr(flags, depth) + more
    if count > _MOST_LAYERS:
        raise UsageError(f"--{depth} asks for {count:,} hidden layers; the limit is {_MOST_LAYERS}.")
    return [getattr(flags, width)] * count


def _network(recipe: Recipe) -> None:
    flags = recipe.flags
    recipe.put("hidden", _layers(flags, "hidden_size", "layer_N", 1), "hidden_size", "layer_N")
    recipe.put("activation", "relu" if flags.use_ReLU else "tanh", "use_ReLU")
    recipe.put("init", "orthogonal" if flags.use_orthogonal else "xavier", "use_orthogonal")
    recipe.copy(input_norm="use_feature_normalization", output_gain="gain")


def _transformer(recipe: Recipe) -> None:
    """MAT's layers have their own flags, and take no notice of the others'."""
    flags = recipe.flags
    has_actors = flags.algorithm_name == "mat_dec" or flags.dec_actor
    if flags.n_embd % flags.n_head:
        raise UsageError(f"--n_head {flags.n_head} must divide --n_embd {flags.n_embd}.")
    recipe.put("hidden", [flags.n_embd] * (1 + has_actors), "n_embd", "dec_actor")
    recipe.put("critic_hidden", [flags.n_embd], "n_embd")
    recipe.copy(attention_blocks="n_block", attention_heads="n_head")
    recipe.fix(activation="gelu", init="orthogonal", input_norm=True, output_gain=0.01)
    if has_actors:
        recipe.fix(algo="mat_dec")
        is_shared = flags.share_policy and (flags.algorithm_name == "mat_dec" or flags.share_actor)
        recipe.put("share", "auto" if is_shared else False, "share_policy", "share_actor")


def _critic(recipe: Recipe) -> None:
    is_transformer = recipe.flags.algorithm_name in TRANSFORMERS
    recipe.fix(critic_input="joined", critic_lr="auto", share_critic=is_transformer)
    if not is_transformer:
        recipe.fix(critic_hidden="auto")
    recipe.copy(weight_decay="weight_decay")


def _budget(recipe: Recipe, steps: int, least: int) -> None:
    if steps < least:
        warn("--num_env_steps is raised to %d, since the run would end before its first update.", least)
    recipe.put("steps", max(steps, least), "num_env_steps")


def _evaluation(recipe: Recipe, interval: int, *factors: str) -> None:
    recipe.fix(eval_actions="greedy")
    if recipe.flags.use_eval:
        episodes = math.prod(getattr(recipe.flags, name) for name in factors)
        recipe.put("eval_episodes", episodes, "use_eval", *factors)
        recipe.put("eval_interval", interval, "eval_interval")
    else:
        recipe.put("eval_episodes", 0, "use_eval")


def _on_policy_schedule(recipe: Recipe, num_envs: int) -> None:
    flags = recipe.flags
    rollout = flags.episode_length * num_envs
    _budget(recipe, flags.num_env_steps // rollout * rollout, rollout)
    recipe.put("log_interval", flags.log_interval * rollout, "log_interval")
    _evaluation(recipe, flags.eval_interval * rollout, "n_eval_rollout_threads")
    recipe.copy(rollout_length="episode_length")


def _ppo(recipe: Recipe) -> None:
    flags, name = recipe.flags, recipe.flags.algorithm_name
    _critic(recipe)
    recipe.copy(lr_decay="use_linear_lr_decay", popart="use_popart")
    recipe.put("normalize_values", flags.use_valuenorm or flags.use_popart, "use_valuenorm")
    recipe.fix(entropy_decay=False, magnet_coef=0.0, magnet_tau=0.05)
    recipe.copy(epochs="ppo_epoch", minibatches="num_mini_batch", clip="clip_param")
    recipe.copy(entropy_coef="entropy_coef", value_coef="value_loss_coef")
    recipe.switch("max_grad_norm", "use_max_grad_norm", "max_grad_norm", 0.0)
    recipe.switch("value_clip", "use_clipped_value_loss", "clip_param", 0.0)
    recipe.switch("gae_lambda", "use_gae", "gae_lambda", 1.0)
    if name in TRANSFORMERS:
        recipe.fix(rnn="none", chunk_length=flags.table["data_chunk_length"].default)
        return
    recipe.copy(critic_lr="critic_lr")
    if name == "ippo":
        recipe.fix(critic_input="own")
    else:
        recipe.put("critic_input", "joined" if flags.use_centralized_V else "own", "use_centralized_V")
    if name in ("happo", "hatrpo"):
        recipe.put("share", False, "share_policy")
    if name == "hatrpo":
        _trust_region(recipe)

    is_feed_forward = name in ("mappo", "hatrpo")
    if is_feed_forward or name == "rmappo" or flags.use_recurrent_policy:
        recipe.fix(rnn="none" if is_feed_forward else "gru")
        recipe.copy(not is_feed_forward, chunk_length="data_chunk_length")
    else:
        switches = "use_recurrent_policy", "use_naive_recurrent_policy"
        recipe.put("rnn", "gru" if flags.use_naive_recurrent_policy else "none", *switches)
        recipe.fix(chunk_length=flags.episode_length)


def _trust_region(recipe: Recipe) -> None:
    """There is one pass over a rollout, with no entropy bonus, and only the critic has a step size."""
    flags = recipe.flags
    recipe.copy(False, lr="lr", clip="clip_param")
    recipe.fix(epochs=1, entropy_coef=0.0, cg_iterations=10, cg_damping=0.1)
    recipe.copy(line_search_steps="ls_step", accept_ratio="accept_ratio")
    # As a schedule, it is out of the reach of lr_decay.
    limit = [[0, flags.kl_threshold]] if flags.use_linear_lr_decay else flags.kl_threshold
    recipe.put("kl_limit", limit, "kl_threshold")
    if flags.num_mini_batch > 1:
        warn(
            "--num_mini_batch divides only the critic's steps. A policy takes one step on the whole rollout."
        )


def _off_policy(recipe: Recipe, num_envs: int, episode: int) -> None:
    name = recipe.flags.algorithm_name
    over_episodes = name in OVER_EPISODES
    recipe.fix(rnn="gru" if over_episodes else "none", lr_decay=False)
    recipe.copy(normalize_rewards="use_reward_normalization", prioritized="use_per")
    recipe.copy(name not in ("qmix", "vdn"), normalize_values="use_popart")
    prioritized = recipe.flags.use_per
    recipe.copy(
        prioritized, priority_alpha="per_alpha", priority_beta="per_beta_start", priority_eps="per_eps"
    )
    recipe.copy(prioritized and over_episodes, priority_max_weight="per_nu")
    recipe.copy(
        epsilon_start="epsilon_start", epsilon_end="epsilon_finish", epsilon_steps="epsilon_anneal_time"
    )
    if name.endswith(("qmix", "vdn")):
        _q_learning(recipe)
    else:
        _actor_critic(recipe)
    _replay(recipe, num_envs, episode, over_episodes)
    _off_policy_schedule(recipe, num_envs * episode, over_episodes)


def _q_learning(recipe: Recipe) -> None:
    flags = recipe.flags
    recipe.fix(weight_decay=0.0, advantage_learning=0.0)
    recipe.copy(double_q="use_double_q")
    if flags.algorithm_name in OVER_EPISODES:
        recipe.put("rnn", "gru" if flags.use_rnn_layer else "none", "use_rnn_layer")
    if flags.algorithm_name.endswith("qmix"):
        shape = "hypernet_hidden_dim", "hypernet_layers"
        recipe.put("hypernet_hidden", _layers(flags, *shape, -1), *shape)
        recipe.copy(mixer_width="mixer_hidden_dim")
        recipe.fix(mixer_warmup=0.0)


def _actor_critic(recipe: Recipe) -> None:
    name = recipe.flags.algorithm_name
    _critic(recipe)
    recipe.fix(critic_actions="all", n_step=1)
    recipe.fix(other_actions="buffer", action_blur=0.0, twin="heads", policy_delay=1)
    if name.endswith("sac"):
        recipe.copy(alpha="alpha", target_entropy="target_entropy_coef", tune_alpha="automatic_entropy_tune")
        recipe.fix(epsilon_start=0.0, epsilon_end=0.0, epsilon_steps=0)
        return
    recipe.fix(output_penalty=0.0)
    recipe.copy(action_noise="act_noise_std")
    if name.endswith("td3"):
        recipe.fix(policy_delay=2)
        recipe.copy(target_noise="target_action_noise_std")
    else:
        recipe.fix(twin="none", target_noise=0.0)


def _rounded_up(count: int, unit: int) -> int:
    return -(-count // unit) * unit


def _replay(recipe: Recipe, num_envs: int, episode: int, over_episodes: bool) -> None:
    flags = recipe.flags
    unit, suffix = (episode, "_episode") if over_episodes else (1, "")
    kept, batch = flags.buffer_size * unit, flags.batch_size * unit
    recipe.put("buffer_size", kept + math.ceil(kept / episode), "buffer_size")  # And each final frame.
    recipe.put("batch_size", batch, "batch_size")
    recipe.fix(sequence_length=episode, burn_in=0)

    episodes = max(flags.batch_size if over_episodes else batch // episode + 1, flags.num_random_episodes)
    recipe.put("warmup_steps", (episodes // num_envs + 1) * num_envs * episode, "num_random_episodes")

    between_updates = getattr(flags, f"train_interval{suffix}") * unit
    if not over_episodes:
        between_updates = _rounded_up(between_updates, num_envs)  # At most one update for a step of all envs.
    recipe.put("updates_per_step", 1 / between_updates, f"train_interval{suffix}")

    recipe.switch("tau", "use_soft_update", "tau", 1.0)
    if flags.use_soft_update:
        recipe.fix(target_interval=1)
    else:
        between_copies = getattr(flags, f"hard_update_interval{suffix}") * unit
        updates = math.ceil(between_copies / (between_updates * recipe.values.get("policy_delay", 1)))
        recipe.put("target_interval", updates, "use_soft_update", f"hard_update_interval{suffix}")


def _off_policy_schedule(recipe: Recipe, rollout: int, over_episodes: bool) -> None:
    """The old loop looked at its counters only once every env had played an episode: `rollout` steps."""
    flags, values = recipe.flags, recipe.values
    first_update = values["warmup_steps"] + round(values.get("policy_delay", 1) / values["updates_per_step"])
    _budget(recipe, _rounded_up(flags.num_env_steps, rollout), _rounded_up(first_update, rollout))
    recipe.put("log_interval", _rounded_up(flags.log_interval, rollout), "log_interval")
    factors = ["num_eval_episodes"] if over_episodes else ["num_eval_episodes", "n_eval_rollout_threads"]
    _evaluation(recipe, _rounded_up(flags.eval_interval, rollout), *factors)
