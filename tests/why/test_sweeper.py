import mmap
import multiprocessing
import os
import signal
import sys
import time

import pytest

from torchpace.runner.sweeper import abandoned

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs /dev/shm and leases")
HALF_MADE, OPEN, COUNTED, PIPE = (f"torch_7_123456_{number}" for number in range(4))
CLOSED, MAPPED = "sem.mp-xjiut2zm", "sem.mp-0_abcdef"


def test_only_what_nothing_can_use_is_abandoned(tmp_path):
    contents = {
        HALF_MADE: b"",
        CLOSED: b"\1" * 32,
        OPEN: b"",
        MAPPED: b"\1" * 32,
        COUNTED: b"\1" + bytes(99),
        "torch_cache.bin": bytes(100),
        "torch_1_2_3.lock": b"",
        f"__KMP_REGISTERED_LIB_{os.getpid()}_0": b"alive",
        "__KMP_REGISTERED_LIB_99999999_0": b"dead",
    }
    for name, content in contents.items():
        (tmp_path / name).write_bytes(content)
    os.mkfifo(tmp_path / PIPE)
    with (tmp_path / MAPPED).open("rb") as file:
        mapped = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    with mapped, (tmp_path / OPEN).open("rb"):
        found = {os.path.basename(path) for path in abandoned(0, str(tmp_path))}
    assert found == {HALF_MADE, CLOSED, "__KMP_REGISTERED_LIB_99999999_0"}
    assert abandoned(time.time() + 10, str(tmp_path)) == []


def test_a_semaphore_in_use_is_not_abandoned():
    """It is only mapped, whereas Python's `mmap` also keeps its file open."""
    lock = multiprocessing.get_context("spawn").Lock()
    path = f"/dev/shm/sem.{lock._semlock.name.lstrip('/')}"
    assert os.path.exists(path)
    assert path not in abandoned(0)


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
