#!/bin/sh
# Recurrent VDN on spread. Further arguments win over these; seeds.sh says how to choose seeds.
exec "$(dirname -- "$0")/seeds.sh" --algorithm_name vdn --scenario_name simple_spread --num_agents 3 \
    --episode_length 25 --lr 7e-4 --num_env_steps 10000000 \
    --use_soft_update "$@"
