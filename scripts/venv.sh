# Sourced by run.sh and test.sh: makes .venv and installs srdata with $extras, unless that is done.
root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
venv=$root/.venv
constraints=$root/constraints.txt
# dev holds every extra. Once it is there, going back to the other torch would break torchvision.
if [ "$extras" = dev ] || [ -e "$venv/installed-dev" ]; then
    extras=dev
    constraints=$root/constraints-dev.txt
fi
stamp=$venv/installed-$extras
if [ ! "$stamp" -nt "$root/pyproject.toml" ] || [ ! "$stamp" -nt "$constraints" ]; then
    echo "Installing srdata[$extras] in $venv. The first time takes a few minutes." >&2
    [ -x "$venv/bin/pip" ] || "${PYTHON:-python3}" -m venv "$venv"
    "$venv/bin/pip" install --quiet --constraint "$constraints" --editable "$root[$extras]" >&2
    touch "$stamp"
fi
