#!/usr/bin/env bash
# Installs from a built wheel and from a git URL, each beside a torch that is already there, and
# runs the verbs outside the checkout. The second install is read-only. Linux only.
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"
export XDG_CACHE_HOME=$work/cache
unset PYTHONPATH PYTHONDONTWRITEBYTECODE

python3 -m venv env
env/bin/pip install -q torch==2.13.0
torch_before=$(env/bin/pip freeze | grep '^torch==')
cp "$root/src/torchpace/demo/train.py" .

expect() {
    local wanted=$1 said
    shift
    said=$("$@" 2>&1) && grep -qF "$wanted" <<< "$said" || { echo "$said"; echo "FAILED: $*"; exit 1; }
    echo "ok: $*"
}
verbs() {
    test "$(env/bin/pip freeze | grep '^torch==')" = "$torch_before"
    expect "x faster" "$@" env/bin/torchpace demo
    expect "[stepwise-rnn]" "$@" env/bin/torchpace why train.py
    expect "applied    compiled-rnn" "$@" env/bin/torchpace run train.py
    expect "[stepwise-rnn]" "$@" env/bin/torchpace view --no-open --html page.html torchpace-runs
}
read_only() {
    unshare -rm sh -c 'mount --bind env env && mount -o remount,bind,ro env && exec "$@"' - "$@"
}

env/bin/pip wheel -q --no-deps --wheel-dir wheels "$root"
env/bin/pip install -q wheels/torchpace-*.whl
verbs

env/bin/pip uninstall -qy torchpace
rm -rf env/lib/python*/site-packages/torchpace  # the kernels that it compiled
env/bin/pip install -q "git+file://$root"
verbs read_only
