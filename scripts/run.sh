#!/usr/bin/env bash
# Run run.py with the Python of .venv, or else with $PYTHON, which then makes .venv.
set -euo pipefail
scripts=$(dirname "$0")
python=$scripts/../.venv/bin/python
[ -x "$python" ] && [ -x "$scripts/../.venv/bin/pip" ] || python=${PYTHON:-python3}
exec "$python" "$scripts/run.py" "$@"
