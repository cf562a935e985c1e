#!/bin/sh
# Sets up .venv and runs the tests. Arguments go to pytest.
set -eu
cd "$(dirname -- "$0")/.."
REQUIREMENTS=tests/requirements.txt
. .ci/environment.sh

exec pytest -q --numprocesses auto --maxprocesses 4 --dist worksteal "$@"
