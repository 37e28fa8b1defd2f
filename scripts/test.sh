#!/usr/bin/env bash
# Set up .venv with the development tools, then run pytest with these arguments.
set -euo pipefail
extras=dev
source "$(dirname "$0")/venv.sh"
cd "$root"
exec "$venv/bin/pytest" "$@"
