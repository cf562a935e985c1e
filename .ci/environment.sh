# Sourced from the project's root, with REQUIREMENTS set. Makes .venv hold those versions and this checkout.
#   PYTHON   the interpreter that a new .venv is made from (default python3)
if [ ! -x .venv/bin/pip ]; then
    "${PYTHON:-python3}" -c 'import sys; sys.exit(0 if sys.version_info >= (3, 11) else "Set PYTHON to Python 3.11 or later.")'
    "${PYTHON:-python3}" -m venv .venv
fi
stamp=.venv/installed-$(cat setup.cfg requirements.txt "$REQUIREMENTS" | cksum | cut -d' ' -f1)
if [ ! -e "$stamp" ]; then
    echo "Installing $REQUIREMENTS into .venv, once."
    .venv/bin/pip install --quiet --disable-pip-version-check --requirement "$REQUIREMENTS" --editable .
    touch "$stamp"
fi
PATH=$PWD/.venv/bin:$PATH
