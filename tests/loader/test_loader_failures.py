"""Errors surface at their batch, and nothing hangs or outlives the loader."""

import multiprocessing
import os
import sys
import traceback

import pytest

import torchpace
from tests.loader import toys

posix_only = pytest.mark.skipif(sys.platform == "win32", reason="needs fork or signals")


@pytest.mark.parametrize(
    "where", [{}, {"workers": "auto"}, {"num_workers": 2}, {"workers": "threads"}], ids=str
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


def test_a_killed_worker_is_reported_and_the_next_epoch_has_new_ones():
    dataset = toys.Calls(toys.die_at_five)
    loader = torchpace.DataLoader(dataset, num_workers=1, prefetch_factor=1)
    with pytest.raises(RuntimeError, match="exited unexpectedly|killed by signal"):
        list(loader)
    dataset.function = toys.pid
    assert len(list(loader)) == 12


@posix_only
@pytest.mark.parametrize("workers", ["auto", "processes", "threads"])
def test_a_timeout(workers):
    released = multiprocessing.Event()
    loader = torchpace.DataLoader(
        toys.Calls(lambda _: released.wait(), 1), workers=workers, timeout=0.05
    )
    batches = iter(loader)
    with pytest.raises(RuntimeError, match="timed out after 0.05 seconds"):
        next(batches)
    released.set()


@posix_only
@pytest.mark.parametrize("workers", ["auto", "processes"])
def test_leaving_an_epoch_ends_its_workers(workers):
    before = set(multiprocessing.active_children())
    batches = iter(torchpace.DataLoader(toys.Calls(toys.large, 40), 2, workers=workers))
    assert next(batches)[1, 0] == 1 and set(multiprocessing.active_children()) > before
    del batches
    assert set(multiprocessing.active_children()) <= before


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_no_batch_lies_in_dev_shm():
    dataset = toys.Calls(lambda index: (toys.large(index), index), 12)
    [(images, labels), _] = torchpace.DataLoader(dataset, 6, num_workers=1)
    descriptor = images.untyped_storage()._get_shared_fd()
    nameless = "memfd:torchpace" if hasattr(os, "memfd_create") else "/#"  # O_TMPFILE
    assert nameless in os.readlink(f"/proc/self/fd/{descriptor}")
    assert not labels.is_shared()
