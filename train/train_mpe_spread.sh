#!/bin/sh
# R-MAPPO on spread. Further arguments win over these; seeds.sh says how to choose seeds.
exec "$(dirname -- "$0")/seeds.sh" --algorithm_name rmappo --scenario_name simple_spread --num_agents 3 \
    --episode_length 25 --lr 7e-4 --num_env_steps 20000000 \
    --n_rollout_threads 128 --critic_lr 7e-4 --ppo_epoch 10 --use_ReLU "$@"
