#!/usr/bin/env bash
# Runs the tests on other Pythons and torches: `versions.sh [ROW...]`. Needs micromamba.
# The environments are kept under build/versions. torch 2.14.1 on Python 3.11 is `make test`.
set -uo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
home=${TORCHPACE_VERSIONS:-$root/build/versions}
cd "$root"
failed=()

conda() { micromamba create -q -y -p "$1" -c conda-forge pip "${@:2}"; }
make_3.10-2.6() { conda "$1" python=3.10 'pytorch=2.6=cpu*' 'torchvision=0.21=cpu*'; }
make_3.13-2.9.1() { conda "$1" python=3.13 'pytorch=2.9.1=cpu*' 'torchvision=0.24=cpu*'; }
make_3.11-2.13.0() { python3.11 -m venv "$1" && "$1/bin/pip" install -q torch==2.13.0; }
make_3.8-1.13() { conda "$1" python=3.8 'pytorch=1.13=cpu*' numpy; }

tests() {
    local env=$1
    "$env/bin/pip" install -q --editable . hypothesis pytest pytest-timeout pytest-xdist \
        expecttest h5py jsonschema pandas safetensors scipy || return
    local chosen=(tests/{speedups,loader,es,vision,ops,probe,transparency,tune} tests/why/test_command.py)
    local left_out=(--ignore tests/loader/test_loader_frameworks.py)
    if ! "$env/bin/python" -c 'import torchvision' 2> /dev/null; then
        for file in $(grep -rl --include 'test_*.py' torchvision tests); do
            left_out+=(--ignore "$file")
        done
    fi
    "$env/bin/python" -m pytest -q -n 2 "${left_out[@]}" "${chosen[@]}"
}
from_outside() {
    .venv/bin/torchpace why --out "$home/runs" -- "$1/bin/python" benchmarks/workloads/rnn_ddp.py \
        --cell lstm --epochs 4 2>&1 | grep -F '[stepwise-rnn]'
}

for row in ${@:-3.10-2.6 3.13-2.9.1 3.11-2.13.0 3.8-1.13}; do
    echo "== Python and torch $row"
    check=$([ "$row" = 3.8-1.13 ] && echo from_outside || echo tests)
    { [ -e "$home/$row/bin/python" ] || "make_$row" "$home/$row"; } && $check "$home/$row" ||
        failed+=("$row")
done
[ ${#failed[@]} = 0 ] || { echo "FAILED: ${failed[*]}"; exit 1; }
