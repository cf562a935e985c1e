#!/bin/sh
# R-MAPPO on speaker-listener. Further arguments win over these; seeds.sh says how to choose seeds.
exec "$(dirname -- "$0")/seeds.sh" --algorithm_name rmappo --scenario_name simple_speaker_listener --num_agents 2 \
    --episode_length 25 --lr 7e-4 --num_env_steps 2000000 \
    --n_rollout_threads 128 --critic_lr 7e-4 --share_policy "$@"
