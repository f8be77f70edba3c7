"""`watch()` where there is no /proc and no process can be started."""

import shutil
import subprocess
import sys

import pytest

SCRIPT = """
import os, sys, time, torch, torchpace
assert not os.path.exists("/proc/self")
def refuse(event, _):
    assert event not in ("os.fork", "os.posix_spawn", "subprocess.Popen")
sys.addaudithook(refuse)
model = torch.nn.Linear(4, 4)
with torchpace.watch() as report:
    for _ in range(60):
        model(torch.randn(16, 4)).sum().backward()
        time.sleep(0.02)
print(report.steps.count, [(found.rule, found.line) for found in report.findings], report)
"""


def test_watch_without_proc_or_children(script, tmp_path):
    hide_proc = ["unshare", "--mount", "sh", "-c", 'mount -t tmpfs none /proc && exec "$@"', "-"]
    if not shutil.which("unshare") or subprocess.run([*hide_proc, "true"]).returncode:
        pytest.skip("cannot make a mount namespace")
    done = subprocess.run(
        [*hide_proc, sys.executable, script(SCRIPT)], cwd=tmp_path, capture_output=True, text=True
    )
    assert done.stdout.startswith("59 [") and "('hot-line', 10)" in done.stdout, done.stderr
    assert "turned itself off" not in done.stdout
