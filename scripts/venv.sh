# Sourced by run.sh and test.sh: makes .venv and installs srdata with $extras, unless that is done.
root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
venv=$root/.venv
stamp=$venv/installed-$extras
if [ ! "$stamp" -nt "$root/pyproject.toml" ] || [ ! "$stamp" -nt "$root/constraints.txt" ]; then
    echo "Installing srdata[$extras] in $venv. The first time takes a few minutes." >&2
    [ -x "$venv/bin/pip" ] || "${PYTHON:-python3}" -m venv "$venv"
    "$venv/bin/pip" install --quiet --constraint "$root/constraints.txt" --editable "$root[$extras]" >&2
    touch "$stamp"
fi
