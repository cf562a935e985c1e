"""Every flag of the two old tools. A flag whose default is a bool is a switch, and passing it flips that."""

from dataclasses import dataclass
from typing import Any

# Their algorithm names, and ours. Where the names differ, theirs is recurrent and ours says so.
OVER_EPISODES = {"rmaddpg": "rmaddpg", "rmatd3": "rmatd3", "rmasac": "rmasac", "qmix": "rqmix", "vdn": "rvdn"}
OVER_STEPS = {"maddpg": "maddpg", "matd3": "matd3", "masac": "masac", "mqmix": "qmix", "mvdn": "vdn"}
TRANSFORMERS = {"mat": "mat", "mat_dec": "mat_dec"}
ON_POLICY = {"mappo": "mappo", "rmappo": "rmappo", "ippo": "rippo", "happo": "rhappo", "hatrpo": "hatrpo"}
ON_POLICY |= TRANSFORMERS
OUR_NAMES = OVER_EPISODES | OVER_STEPS | ON_POLICY


@dataclass(frozen=True)
class Flag:
    default: Any
    """Its type is the flag's; None stands for text."""
    meaning: str
    least: int = 1
    """Of a whole number."""
    refused: bool = False


def _idle(**defaults: Any) -> dict[str, Flag]:
    return {name: Flag(default, "no effect, as in marlbenchmark", 0) for name, default in defaults.items()}


def _refused(reason: str, **defaults: Any) -> dict[str, Flag]:
    return {name: Flag(default, reason, 0, refused=True) for name, default in defaults.items()}


_BOTH = {
    "algorithm_name": Flag(None, "the algorithm, which also chooses the family of flags"),
    "env_name": Flag("MPE", "must be MPE"),
    "scenario_name": Flag("simple_spread", "one of the three original scenarios, or any other scenario"),
    "num_landmarks": Flag(3, "landmarks of an original scenario", 0),
    "experiment_name": Flag("check", "a level of the results path"),
    "seed": Flag(1, "decides everything that is random", 0),
    "cuda": Flag(True, "stay on the CPU even if there is a GPU"),
    "cuda_deterministic": Flag(True, "let cuDNN choose kernels that do not repeat exactly"),
    "n_training_threads": Flag(1, "threads that share an update; all cores unless it is typed"),
    "use_wandb": Flag(True, "turn W&B OFF"),
    "user_name": Flag(None, "the W&B entity, if not your default one"),
    "model_dir": Flag(
        None, "a run folder, or its models/, whose policies and critics give the starting weights"
    ),
    "share_policy": Flag(True, "turn sharing OFF: each agent gets its own policy"),
    "hidden_size": Flag(64, "width of the hidden layers and the GRU"),
    "layer_N": Flag(1, "hidden layers after the first", 0),
    "recurrent_N": Flag(1, "GRU layers"),
    "use_ReLU": Flag(True, "use tanh INSTEAD of ReLU"),
    "use_feature_normalization": Flag(True, "turn the input's LayerNorm OFF"),
    "use_orthogonal": Flag(True, "draw Xavier weights INSTEAD of orthogonal ones"),
    "gain": Flag(0.01, "scale of the first weights of a policy's last layer"),
    "opti_eps": Flag(1e-5, "Adam's epsilon"),
    "weight_decay": Flag(0.0, "Adam's L2 penalty; not for QMIX and VDN"),
    "max_grad_norm": Flag(10.0, "gradients are clipped to this norm"),
    "gamma": Flag(0.99, "the discount"),
    "huber_delta": Flag(10.0, "where the Huber loss turns linear"),
    **_idle(use_obs_instead_of_state=False, stacked_frames=1),
}

OFF_POLICY_FLAGS = _BOTH | {
    "num_agents": Flag(3, "agents of simple_spread"),
    "episode_length": Flag(80, "the time limit"),
    "num_env_steps": Flag(2_000_000, "env steps in all, rounded up to whole episodes of every env"),
    "n_rollout_threads": Flag(1, "envs"),
    "lr": Flag(5e-4, "Adam's step size for every network"),
    "buffer_size": Flag(5000, "episodes kept by recurrent algorithms, steps by the others"),
    "batch_size": Flag(32, "episodes in an update of recurrent algorithms, steps for the others"),
    "num_random_episodes": Flag(5, "the least number of random episodes before training", 0),
    "train_interval_episode": Flag(1, "episodes between updates of recurrent algorithms"),
    "train_interval": Flag(100, "env steps between updates of the others"),
    "use_soft_update": Flag(True, "copy target networks now and then INSTEAD of moving them softly"),
    "tau": Flag(0.005, "how far a soft update moves them"),
    "hard_update_interval_episode": Flag(200, "episodes between copies, for recurrent algorithms"),
    "hard_update_interval": Flag(200, "env steps between copies, for the others"),
    "use_reward_normalization": Flag(False, "standardise the rewards that are learned from"),
    "use_popart": Flag(False, "standardise value targets; not for qmix and vdn"),
    "use_huber_loss": Flag(False, "use the Huber loss, not the squared error"),
    "use_per": Flag(False, "prioritised replay"),
    "per_alpha": Flag(0.6, "power of the error in a priority"),
    "per_beta_start": Flag(0.4, "first power of the importance weights"),
    "per_eps": Flag(1e-6, "added to every priority"),
    "per_nu": Flag(0.9, "share of the largest error in an episode's priority"),
    "epsilon_start": Flag(1.0, "first chance of a random action; not for SAC"),
    "epsilon_finish": Flag(0.05, "last chance of a random action"),
    "epsilon_anneal_time": Flag(50_000, "env steps from the first to the last", 0),
    "act_noise_std": Flag(0.1, "exploration noise on continuous actions"),
    "target_action_noise_std": Flag(0.2, "MATD3's noise on continuous target actions"),
    "alpha": Flag(1.0, "SAC's first entropy weight"),
    "target_entropy_coef": Flag(0.5, "SAC's target entropy, as a share of the greatest"),
    "automatic_entropy_tune": Flag(True, "turn the tuning of SAC's entropy weight OFF"),
    "use_rnn_layer": Flag(True, "REMOVE the GRU from qmix and vdn"),
    "use_double_q": Flag(True, "turn double Q-learning OFF"),
    "mixer_hidden_dim": Flag(32, "width of QMIX's mixer"),
    "hypernet_layers": Flag(2, "layers of QMIX's hypernetworks"),
    "hypernet_hidden_dim": Flag(64, "their width"),
    "use_eval": Flag(True, "turn evaluation OFF"),
    "eval_interval": Flag(10_000, "env steps between evaluations"),
    "num_eval_episodes": Flag(32, "greedy episodes in an evaluation"),
    "n_eval_rollout_threads": Flag(1, "multiplies them, unless the algorithm is recurrent"),
    "log_interval": Flag(1000, "env steps between log lines"),
    "save_interval": Flag(100_000, "env steps between saves of the weights"),
    **_idle(popart_update_interval_step=2, use_centralized_Q=True, use_max_grad_norm=True),
    **_idle(use_naive_recurrent_policy=True, data_chunk_length=80, burn_in_time=0),
    **_idle(attn=False, attn_N=1, attn_size=64, attn_heads=4, dropout=0.0),
    **_idle(use_average_pool=True, use_cat_self=True),
    **_idle(actor_train_interval_step=2, use_value_active_masks=False),
    **_refused("there is no 1-D convolution stack; use --set encoder=FILE.py:NAME", use_conv1d=False),
    **_refused("networks do not read the previous action", prev_act_inp=False),
    **_refused("per-agent central inputs are for StarCraft, and never fitted MPE", use_same_share_obs=True),
}

RENDER_FLAGS = {
    "use_render": Flag(False, "render_mpe.py renders with or without it"),
    "save_gifs": Flag(False, "render_mpe.py writes a GIF with or without it"),
    "render_episodes": Flag(5, "episodes that render_mpe.py plays"),
    "ifi": Flag(0.1, "seconds that each frame is shown"),
}

ON_POLICY_FLAGS = _BOTH | {
    "num_agents": Flag(2, "agents of simple_spread"),
    "episode_length": Flag(200, "the time limit, and each env's steps between updates"),
    "num_env_steps": Flag(10_000_000, "env steps in all, rounded down to whole rollouts"),
    "n_rollout_threads": Flag(32, "envs"),
    "lr": Flag(5e-4, "Adam's step size for the actor"),
    "critic_lr": Flag(5e-4, "Adam's step size for the critic"),
    "use_linear_lr_decay": Flag(False, "let both fall to 0 over the run"),
    "use_max_grad_norm": Flag(True, "turn gradient clipping OFF"),
    "ppo_epoch": Flag(15, "passes over each rollout"),
    "num_mini_batch": Flag(1, "gradient steps in each pass"),
    "clip_param": Flag(0.2, "how far the ratio and the value may move"),
    "use_clipped_value_loss": Flag(True, "turn value clipping OFF"),
    "entropy_coef": Flag(0.01, "weight of the entropy bonus"),
    "value_loss_coef": Flag(1.0, "scale of the critic's loss"),
    "use_huber_loss": Flag(True, "use half the squared error INSTEAD of the Huber loss"),
    "use_valuenorm": Flag(True, "turn the standardising of value targets OFF"),
    "use_popart": Flag(False, "standardise them with PopArt, which keeps the critic's predictions"),
    "use_gae": Flag(True, "use discounted returns INSTEAD of GAE"),
    "gae_lambda": Flag(0.95, "GAE's lambda"),
    "use_centralized_V": Flag(True, "let the critic read ONLY its own agent's observation"),
    "use_recurrent_policy": Flag(True, "REMOVE the GRU from ippo and happo"),
    "use_naive_recurrent_policy": Flag(False, "with the flag above: keep it, and train on whole rollouts"),
    "data_chunk_length": Flag(10, "the most steps that a GRU is trained through"),
    "kl_threshold": Flag(0.01, "the largest KL divergence of a HATRPO update"),
    "ls_step": Flag(10, "tries in its line search"),
    "accept_ratio": Flag(0.5, "the least share of the predicted gain that it accepts"),
    "n_block": Flag(1, "MAT's attention blocks"),
    "n_embd": Flag(64, "width of MAT's layers"),
    "n_head": Flag(1, "MAT's attention heads"),
    "dec_actor": Flag(False, "give mat a plain actor for each agent INSTEAD of its decoder"),
    "share_actor": Flag(False, "with the flag above: one actor for all, which is mat_dec"),
    "use_eval": Flag(False, "turn evaluation on"),
    "eval_interval": Flag(25, "updates between evaluations"),
    "n_eval_rollout_threads": Flag(1, "greedy episodes in an evaluation"),
    "log_interval": Flag(5, "updates between log lines"),
    "save_interval": Flag(1, "updates between saves of the weights"),
    **RENDER_FLAGS,
    **_idle(n_render_rollout_threads=1, eval_episodes=32, use_stacked_frames=False),
    **_idle(use_proper_time_limits=False, use_value_active_masks=True, use_policy_active_masks=True),
    **_idle(train_maps=[], eval_maps=[]),
    **_refused("in marlbenchmark it gave MAT zeros in place of every observation", encode_state=False),
}
