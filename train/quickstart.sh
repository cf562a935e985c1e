#!/bin/sh
# Sets up .venv, trains speaker-listener and shows the result. Arguments go to `marl train`: --algo rmaddpg
set -eu
cd "$(dirname -- "$0")/.."
REQUIREMENTS=requirements.txt
. .ci/environment.sh

run=runs/quickstart-$(date +%Y%m%d-%H%M%S)
marl train mpe/simple_speaker_listener --out "$run" "$@"
printf '\nThe same listener, with a speaker that talks at random:\n'
marl eval "$run" --random speaker_0
echo
marl render "$run"
marl report "$run"
