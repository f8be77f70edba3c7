"""Gives each rank or worker physical cores of its own.

## What it does

The job's cores are divided among processes that start together. Both hardware threads of a core
go to one process, and a process stays within one NUMA node unless that would cost it a core. Its
weights then stay in its own caches and memory. Its own children, such as loader workers, may run
anywhere.

Code that counts or sets CPUs through `os.sched_getaffinity` is given the job's whole set, as it
would be without us, so that it picks the same number of workers.

## When it applies

On Linux and Windows, to the processes that `thread-budget` recognises, while each has no more
threads than CPUs.

## Falls back

With more processes than cores, on a CPU with fast and slow cores, and where the script or the
environment sets an affinity (`OMP_PROC_BIND`, `OMP_PLACES`, `KMP_AFFINITY`, `GOMP_CPU_AFFINITY`).
"""

import contextlib
import functools
import linecache
import os
import re
import subprocess
import sys
from collections.abc import Callable
from multiprocessing.process import BaseProcess
from typing import Any

import torch

from torchpace.boot.patching import Order
from torchpace.machine.cores import allowed_cpus
from torchpace.machine.openmp import binds_threads
from torchpace.speedups.engine.fallback import Speedup, Unsupported
from torchpace.speedups.engine.registry import Exactness, register
from torchpace.speedups.processes.seats import Seat, on_seated

_SETS_CPUS = r"sched_setaffinity|cpu_affinity\([^)]"
_COUNTS_CPUS = r"len\((os\.)?sched_getaffinity"
_ENGINE = os.path.dirname(os.path.dirname(__file__))


@register("placement", Exactness.IDENTICAL, example=None, order=Order.RESOURCES)
def install(speedup: Speedup) -> None:
    place = Place(speedup)
    speedup.replace(torch, "set_num_threads", place.before_threads_change)
    on_seated(speedup, place.take)


class Place:
    def __init__(self, speedup: Speedup) -> None:
        self.speedup = speedup
        self.seat = Seat([])

    def take(self, seat: Seat) -> None:
        self.seat = Seat([])
        if not seat.cpus:
            return
        main = getattr(sys.modules["__main__"], "__file__", "")
        if binds_threads(os.environ) or _mentions(main, _SETS_CPUS):
            raise Unsupported("the script sets its own affinity")
        self.seat = seat
        if hasattr(os, "sched_getaffinity"):
            self.speedup.replace(os, "sched_getaffinity", self.affinity_as_without_us)
        for owner, method in ((BaseProcess, "start"), (subprocess.Popen, "__init__")):
            start = functools.partial(self.start_unconfined, getattr(owner, method))
            self.speedup.replace(owner, method, start, runs_user_code=True)
        self.fit(torch.get_num_threads())

    def before_threads_change(self, threads: Any) -> None:
        if self.seat.cpus and isinstance(threads, int):
            self.fit(threads)
        raise Unsupported

    def fit(self, threads: int) -> None:
        """Threads that outnumber their CPUs do better where they can move."""
        own, all_cpus = self.seat.cpus, self.seat.job_cpus
        if threads <= len(own) and allowed_cpus() == all_cpus:
            _confine(own)
            self.speedup.applied(f"{self.seat.group_size} processes on cores of their own")
        elif threads > len(own) and allowed_cpus() == own:
            _confine(all_cpus)

    def start_unconfined(self, start: Callable[..., None], *args: Any, **kwargs: Any) -> None:
        """A child inherits the affinity of the thread that starts it."""
        if allowed_cpus() != self.seat.cpus:
            raise Unsupported
        _set_affinity(0, self.seat.job_cpus)
        try:
            start(*args, **kwargs)
        finally:
            _set_affinity(0, self.seat.cpus)

    def affinity_as_without_us(self, process: int) -> set[int]:
        caller = sys._getframe(1)
        while caller.f_back and caller.f_code.co_filename.startswith(_ENGINE):
            caller = caller.f_back
        if (
            process in (0, os.getpid())
            and _mentions(caller.f_code.co_filename, f"{_SETS_CPUS}|{_COUNTS_CPUS}")
            and allowed_cpus() == self.seat.cpus
        ):
            return set(self.seat.job_cpus)
        raise Unsupported


@functools.cache
def _mentions(file: str, pattern: str) -> bool:
    return bool(re.search(pattern, "".join(linecache.getlines(file))))


def _confine(cpus: list[int]) -> None:
    threads = os.listdir("/proc/self/task") if os.path.isdir("/proc/self/task") else ["0"]
    for thread in threads:
        with contextlib.suppress(ProcessLookupError):
            _set_affinity(int(thread), cpus)


def _set_affinity(thread: int, cpus: list[int]) -> None:
    if sys.platform == "linux":
        os.sched_setaffinity(thread, cpus)
    else:
        import psutil

        psutil.Process().cpu_affinity(cpus)  # Windows sets it for the whole process
