#!/bin/sh
# MATD3 on reference. Further arguments win over these; seeds.sh says how to choose seeds.
exec "$(dirname -- "$0")/seeds.sh" --algorithm_name matd3 --scenario_name simple_reference --num_agents 2 \
    --episode_length 25 --lr 7e-4 --num_env_steps 10000000 \
    --batch_size 1000 --buffer_size 500000 "$@"
