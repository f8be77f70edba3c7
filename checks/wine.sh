#!/usr/bin/env bash
# Runs the verbs on Windows Python under Wine, in a folder with a space and an accent.
# It shows behaviour, not speed. Needs wine, micromamba and `make demo`'s environment.
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
home=${TORCHPACE_WINE:-$root/build/wine}
export WINEPREFIX=$home/wine WINEDEBUG=-all WINEDLLOVERRIDES='mscoree=;mshtml='
export KMP_AFFINITY=disabled  # Wine 8 lacks a NUMA call

if [ ! -e "$home/winpy/python.exe" ]; then
    micromamba create -q -y -p "$home/winpy" --platform win-64 -c conda-forge python=3.11
    get=("$root/.venv/bin/pip" install -q --target "$home/winpy/Lib/site-packages"
        --platform win_amd64 --python-version 3.11 --only-binary=:all:)
    "${get[@]}" --no-deps torch==2.9.1 torchvision==0.24.1  # pip would pick Linux's CUDA packages
    "${get[@]}" 'numpy<2' pillow typing_extensions sympy networkx jinja2 fsspec filelock colorama \
        click msgspec numba nvidia-ml-py plotly psutil rich threadpoolctl zlib-ng
    wineboot -i && wine winecfg -v win10
fi
winepath -w "$root/src" > "$home/winpy/Lib/site-packages/ours.pth"
WINEPATH=$(winepath -w "$home/winpy/Library/bin")
export WINEPATH

work=$(mktemp -d "${TMPDIR:-/tmp}/mes données.XXXX")
trap 'rm -rf "$work"' EXIT
cd "$work"
cp "$root/tests/cases/case_08.py" "entraîne moi.py"
cp "$root/tests/cases/case_06.py" workers.py

expect() {
    local wanted=$1 said
    shift
    said=$(wine "$home/winpy/python.exe" -m torchpace "$@" < /dev/null 2>&1 | cat)
    grep -aqF "$wanted" <<< "$said" || { echo "$said"; echo "FAILED: torchpace $*"; exit 1; }
    echo "ok: torchpace $*"
}
expect "[per-step-chore]" why "entraîne moi.py"
expect "[per-step-chore]" view --no-open torchpace-runs
expect "[worker-restart]" why workers.py --workers 1 --epochs 2
expect "applied" run workers.py --workers 1 --epochs 1
