import mmap
import os
import signal
import sys
import time

import pytest

from torchpace.runner.sweeper import abandoned

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs /dev/shm and leases")


def test_only_what_nothing_can_use_is_abandoned(tmp_path):
    contents = {
        "torch_half_made": b"",
        "sem.mp-closed": b"\1" * 32,
        "torch_open": b"",
        "sem.mp-mapped": b"\1" * 32,
        "torch_counted_and_on_its_way": b"\1" + bytes(99),
        "the_users": b"",
        f"__KMP_REGISTERED_LIB_{os.getpid()}_0": b"alive",
        "__KMP_REGISTERED_LIB_99999999_0": b"dead",
    }
    for name, content in contents.items():
        (tmp_path / name).write_bytes(content)
    os.mkfifo(tmp_path / "torch_pipe")
    with (tmp_path / "sem.mp-mapped").open("rb") as file:
        mapped = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    with mapped, (tmp_path / "torch_open").open("rb"):
        found = {os.path.basename(path) for path in abandoned(0, str(tmp_path))}
    assert found == {"torch_half_made", "sem.mp-closed", "__KMP_REGISTERED_LIB_99999999_0"}
    assert abandoned(time.time() + 10, str(tmp_path)) == []


KILLED_HALFWAY = """
import os, signal
os.open(f"/dev/shm/torch_{os.getpid()}_1_0", os.O_CREAT | os.O_RDWR, 0o600)
print(os.getpid(), flush=True)
os.kill(os.getpid(), signal.SIGKILL)
"""


def test_a_job_that_is_killed_while_it_makes_shared_memory_leaves_none(script, torchpace_cli):
    done = torchpace_cli("run", script(KILLED_HALFWAY), check=False)
    assert done.returncode == -signal.SIGKILL
    assert not os.path.exists(f"/dev/shm/torch_{int(done.stdout)}_1_0")
