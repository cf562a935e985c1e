#!/bin/sh
# MADDPG on spread. Further arguments win over these; seeds.sh says how to choose seeds.
exec "$(dirname -- "$0")/seeds.sh" --algorithm_name maddpg --scenario_name simple_spread --num_agents 3 \
    --episode_length 25 --lr 7e-4 --num_env_steps 10000000 \
    --n_rollout_threads 128 --batch_size 1000 --buffer_size 500000 --use_reward_normalization "$@"
