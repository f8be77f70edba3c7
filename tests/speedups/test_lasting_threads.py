import json
import os
import shlex
import sys
from pathlib import Path

import pytest

from torchpace.boot.settings import Settings
from torchpace.machine import openmp
from torchpace.runner import environment
from torchpace.speedups.engine.log import read_entries

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux has GNU's runtime")
needs_runtime = pytest.mark.skipif(
    not any(environment.installed_runtimes()) or Path(sys.prefix, "conda-meta").exists(),
    reason="needs libomp or intel-openmp, and a torch that is not already on one as conda's is",
)

CHURN = """
    import glob, json, os, subprocess
    import torch
    from torch import nn

    def threads():
        return set(os.listdir("/proc/self/task"))

    torch.set_num_threads(8)
    torch.manual_seed(0)
    model = nn.Sequential(
        nn.Conv2d(1, 8, 5), nn.MaxPool2d(2), nn.Conv2d(8, 16, 3), nn.Flatten(), nn.Linear(1600, 64)
    )
    seen = []
    for step in range(5):
        model(torch.rand(2, 1, 28, 28)).square().sum().backward()
        torch.ones(1 << 19).exp()
        seen.append(threads())
    found = {
        "births": len(set().union(*seen[2:]) - seen[1]),
        "gradients": [weight.grad.flatten().tolist()[:300] for weight in model.parameters()],
        "child has it": b"omp" in subprocess.check_output(["cat", "/proc/self/maps"]),
    }

    torch.set_num_threads(1)
    last = max(os.sched_getaffinity(0))
    os.sched_setaffinity(0, [last])
    reader, writer = os.pipe()
    child = os.fork()
    if not child:
        torch.ones(1 << 19).exp()
        os.write(writer, f"{torch.get_num_threads()} {os.sched_getaffinity(0)}".encode())
        os._exit(0)
    found["forked"] = os.read(reader, 99).decode()
    found["left behind"] = [glob.glob(f"/dev/shm/*_{pid}_*") for pid in (child, os.getpid())]
    print(json.dumps(found))
"""


@needs_runtime
def test_threads_last_and_nothing_else_changes(script, python, torchpace_cli):
    stock = json.loads(python(script(CHURN)).stdout)
    done = torchpace_cli("run", "--exact", "train.py")
    assert json.loads(done.stdout) == stock | {"births": 0}
    assert "applied    lasting-threads" in done.stderr

    printed = torchpace_cli("run", "--print-env").stdout
    variables = dict(line.split("=", 1) for line in shlex.split(printed))
    preloaded = json.loads(python("train.py", env=variables).stdout)
    assert (preloaded["births"], preloaded["gradients"]) == (0, stock["gradients"])


@needs_runtime
def test_kernels_share_work_through_the_interface_of_windows_and_macos(script, torchpace_cli):
    source = """
        import torch
        from torchpace.ops.team import team_in
        from torchpace.machine.openmp import runtime
        from torchpace.speedups.recurrent.stack import KERNELS

        torch.set_num_threads(3)
        layer, inputs = torch.nn.GRU(4, 256), torch.randn(20, 1, 4)
        stock = layer(inputs)
        KERNELS.load().current_team = lambda: team_in(runtime, 3, gnu=False)
        torch.testing.assert_close(layer(inputs), stock)
    """
    assert "applied    compiled-rnn" in torchpace_cli("run", script(source)).stderr


@needs_runtime
def test_the_users_own_settings_stand():
    base = {"LD_PRELOAD": "libm.so.6", "OMP_WAIT_POLICY": "PASSIVE"}
    variables = environment.preload_variables(Settings(), base)
    assert variables["LD_PRELOAD"].startswith("libm.so.6:")
    assert "KMP_BLOCKTIME" not in variables
    bound = environment.speedup_environment(Settings(), {"OMP_PROC_BIND": "close"})
    assert openmp.VARIABLE not in bound


def test_off_leaves_the_environment_alone():
    base = {"PATH": os.defpath}
    settings = Settings(off=("lasting-threads", "allocator"))
    assert environment.speedup_environment(settings, base) == base


@pytest.mark.parametrize(("libraries", "reason"), [([], "pip install"), (["libm.so.6"], "fails")])
def test_without_a_working_runtime_the_summary_says_why(tmp_path, monkeypatch, libraries, reason):
    monkeypatch.setattr(environment, "installed_runtimes", lambda: libraries)
    assert openmp.VARIABLE not in environment.speedup_environment(Settings(str(tmp_path)), {})
    (entry,) = read_entries(tmp_path)
    assert entry.outcome == "fell back" and reason in entry.detail
