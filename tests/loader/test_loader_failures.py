"""Errors surface at their batch, and nothing hangs or outlives the loader."""

import gc
import os
import signal
import subprocess
import sys
import time
import traceback

import psutil
import pytest

import torchpace
from tests.loader import toys

posix_only = pytest.mark.skipif(sys.platform == "win32", reason="needs fork or signals")


@pytest.mark.parametrize(
    "where", [{}, {"num_workers": 0}, {"num_workers": 2}, {"workers": "threads"}], ids=str
)
def test_an_error_surfaces_at_its_batch_and_iteration_goes_on(where):
    batches = iter(torchpace.DataLoader(toys.Calls(toys.fail_at_five, 8), 2, **where))
    assert [next(batches).tolist() for _ in range(2)] == [[0, 1], [2, 3]]
    with pytest.raises(KeyError, match="no fifth sample") as raised:
        next(batches)
    assert "in fail_at_five" in "".join(traceback.format_exception(raised.value))
    assert [batch.tolist() for batch in batches] == [[6, 7]]


@posix_only
def test_what_cannot_be_pickled_is_an_error_and_no_hang():
    class Local(ValueError):
        pass

    def fail(_):
        raise Local("from inside")

    with pytest.raises(ValueError, match="Local: from inside"):
        list(torchpace.DataLoader(toys.Calls(fail), num_workers=1))
    with pytest.raises(AttributeError, match="local object"):
        list(torchpace.DataLoader(toys.Calls(lambda _: fail), None, num_workers=1))


def test_a_samplers_error_comes_after_its_batches():
    def keys():
        yield from (0, 1)
        raise OSError("the index is gone")

    batches = iter(torchpace.DataLoader(toys.Calls(int), None, sampler=keys(), num_workers=1))
    assert [next(batches), next(batches)] == [0, 1]
    with pytest.raises(OSError, match="the index is gone"):
        next(batches)


def test_a_killed_worker_is_reported_and_replaced():
    dataset = toys.Calls(toys.die_at_five)
    loader = torchpace.DataLoader(dataset, num_workers=2)
    with pytest.raises(RuntimeError, match="exited unexpectedly"):
        list(loader)
    dataset.function = toys.pid
    psutil.Process(next(iter(loader)).item()).kill()
    assert len(list(loader)) == 12


def test_a_timeout_ends_the_hung_worker():
    before = set(psutil.Process().children())
    loader = torchpace.DataLoader(
        toys.Calls(time.sleep, 99), sampler=[98], num_workers=1, timeout=0.1
    )
    with pytest.raises(RuntimeError, match="timed out after 0.1 seconds"):
        list(loader)
    assert set(psutil.Process().children()) <= before


@posix_only
def test_break_keeps_the_pool_and_dropping_the_loader_frees_everything():
    gc.collect()
    me = psutil.Process()
    children, files = set(me.children()), me.num_fds()
    loader = torchpace.DataLoader(toys.Calls(toys.large, 40), 2, num_workers=2)
    firsts = [next(iter(loader))[0, 0].item() for _ in range(10)]
    assert firsts == [0] * 10 and len(set(me.children()) - children) == 2
    del loader
    assert set(me.children()) <= children and me.num_fds() <= files


JOB = """
    import signal, time, torch, torchpace

    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background shell ignores it

    class Slow(torch.utils.data.Dataset):
        items = [torch.ones(5000) for _ in range(50)]
        def __len__(self):
            return 50
        def __getitem__(self, index):
            time.sleep(60 * (index > 3))
            return self.items[index]

    loader = torchpace.DataLoader(Slow(), 2, num_workers=2)
    for attempt in range(2):
        try:
            for number, batch in enumerate(loader):
                if number == 1:
                    print("waiting", flush=True)
        except KeyboardInterrupt:
            pass
"""


@pytest.mark.skipif(sys.platform != "linux", reason="reads /dev/shm")
def test_ctrl_c_and_sigkill_leave_nothing(script, tmp_path):
    with subprocess.Popen(
        [sys.executable, script(JOB)],
        cwd=tmp_path,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        start_new_session=True,
    ) as job:
        try:
            assert job.stdout.readline() == b"waiting\n"
            os.killpg(job.pid, signal.SIGINT)
            assert job.stdout.readline() == b"waiting\n"
            mapped = [part.path for part in psutil.Process(job.pid).memory_maps()]
        finally:
            job.kill()
        assert job.communicate(timeout=20) == (b"", b"")  # the workers hold these pipes too
    nameless = "memfd:torchpace" if hasattr(os, "memfd_create") else "/#"  # O_TMPFILE
    assert any(nameless in path for path in mapped)
    assert not any(path.startswith("/dev/shm/torch") for path in mapped)
