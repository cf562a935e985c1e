#!/bin/sh
# Feed-forward VDN on speaker-listener. Further arguments win over these; seeds.sh says how to choose seeds.
exec "$(dirname -- "$0")/seeds.sh" --algorithm_name mvdn --scenario_name simple_speaker_listener --num_agents 2 \
    --episode_length 25 --lr 7e-4 --num_env_steps 10000000 \
    --use_soft_update --share_policy "$@"
