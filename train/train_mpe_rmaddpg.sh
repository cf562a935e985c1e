#!/bin/sh
# R-MADDPG on speaker-listener. Further arguments win over these; seeds.sh says how to choose seeds.
exec "$(dirname -- "$0")/seeds.sh" --algorithm_name rmaddpg --scenario_name simple_speaker_listener --num_agents 2 \
    --episode_length 25 --lr 7e-4 --num_env_steps 10000000 \
    --use_reward_normalization --share_policy "$@"
