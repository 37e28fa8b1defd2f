#!/usr/bin/env bash
# Set up .venv, then run srdata with these arguments.
set -euo pipefail
extras=fast,formats,audit
source "$(dirname "$0")/venv.sh"
exec "$venv/bin/srdata" "$@"
