#!/bin/sh
# Runs train_mpe.py with these arguments once for each seed, and stops at the first run that fails.
#   SEEDS    the seeds, separated by spaces (default "1 2 3")
#   PYTHON   the interpreter (default: the checkout's .venv if there is one, else python3)
here=$(dirname -- "$0")
python=python3
if [ -x "$here/../.venv/bin/python" ]; then python=$here/../.venv/bin/python; fi

for seed in ${SEEDS:-1 2 3}; do
    "${PYTHON:-$python}" "$here/train_mpe.py" --seed "$seed" "$@" || {
        status=$?
        echo "The run with seed $seed ended with status $status, so the sweep stops." >&2
        exit "$status"
    }
done
