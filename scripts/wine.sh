#!/usr/bin/env bash
# Set up Windows Python under Wine, then run pytest there with these arguments.
# It needs x86-64 Debian or Ubuntu, and micromamba. Installing Wine itself needs root.
set -euo pipefail
cd "$(dirname "$0")/.."
home=${SRDATA_WINE_HOME:-$PWD/.wine}
python=$home/python

export PATH=$PATH:/usr/lib/wine
export WINEPREFIX=$home/prefix WINEDEBUG=-all
# Wine's own runtimes lack functions that NumPy calls, and crash on some of torch's exceptions.
# Its installers of .NET and of a browser would wait for a click.
export WINEDLLOVERRIDES="ucrtbase,vcruntime140,vcruntime140_1,msvcp140=n,b;mscoree,mshtml="
export KMP_AFFINITY=disabled # Torch's OpenMP asks for a processor layout that Wine cannot give.
export LC_ALL=C.UTF-8        # So that Wine can make files with any name.

if ! command -v wine64 >/dev/null; then
    echo "Installing Wine." >&2
    apt-get update -qq >&2
    DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends wine wine64 >&2
fi

stamp=$home/installed
pins=scripts/wine/constraints.txt
if ! [[ $stamp -nt pyproject.toml && $stamp -nt constraints-dev.txt && $stamp -nt $pins ]]; then
    if ! command -v micromamba >/dev/null; then
        echo "Windows Python comes from conda-forge. Install micromamba, and run this again." >&2
        exit 1
    fi
    echo "Installing Windows Python and srdata[dev] in $home." >&2
    rm -rf "$python" "$home/tools"
    micromamba create -q -y -p "$python" --platform win-64 -c conda-forge python=3.11 >&2
    # Unlike pip, uv can choose dependencies for another system, and it is many times as quick.
    python3 -m pip install --quiet --target "$home/tools" uv >&2
    "$home/tools/bin/uv" pip install --quiet --python python3 --only-binary :all: \
        --python-platform x86_64-pc-windows-msvc --python-version 3.11 \
        --target "$python/Lib/site-packages" \
        --constraints constraints-dev.txt --constraints "$pins" \
        --requirements pyproject.toml --extra dev >&2
    touch "$stamp"
fi

# This also starts Wine's services, which would otherwise keep the pipe below open.
wine64 winecfg -v win10 </dev/null >/dev/null 2>&1

# Wine shows the root as drive Z.
export PYTHONPATH="Z:$PWD;Z:$PWD/scripts/wine"
if [ -n "${SRDATA_REFERENCE_DATA:-}" ]; then
    SRDATA_REFERENCE_DATA=Z:$(realpath "$SRDATA_REFERENCE_DATA")
fi
# Under Wine, Python cannot take a file as a standard stream, but it can take a pipe.
wine64 "$python/python.exe" -m pytest "$@" </dev/null 2>&1 | cat
