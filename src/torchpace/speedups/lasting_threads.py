"""Runs torch on an OpenMP runtime that keeps its threads, and yields when cores are shared.

## What it does

GNU OpenMP, which torch's Linux wheels ship, ends its spare threads whenever oneDNN or MKL asks
for a smaller team, and starts new ones for the next large team. Its idle threads also spin without
yielding, so two jobs on the same cores can slow each other a hundredfold. `run` loads Intel's
runtime (`pip install intel-openmp`) or the system's libomp just before torch. Idle threads
spin for a millisecond, yielding, and then sleep. Programs other than Python do not get the library.

Left alone, these runtimes forget the thread count in a forked child, widen an affinity that the
script set, and leave a file in /dev/shm for each worker. All three are put right.

## When it applies

On Linux, under `torchpace run`. Without a launcher, use the settings that
`torchpace run --print-env` prints. On Windows and macOS torch has such a runtime already.

## Falls back

Where neither runtime is installed or passes a trial on this machine, where you preload one
yourself, and where `OMP_PROC_BIND` or the like binds threads. A `KMP_BLOCKTIME` or
`OMP_WAIT_POLICY` of your own is kept.
"""

import ctypes
import os
import threading
from collections.abc import Callable
from typing import Any

import torch

from torchpace.boot.patching import Order
from torchpace.machine import openmp
from torchpace.machine.cores import allowed_cpus
from torchpace.speedups.engine.fallback import Speedup
from torchpace.speedups.engine.registry import Exactness, register


@register("lasting-threads", Exactness.IDENTICAL, example=None, order=Order.RUNTIME)
def install(speedup: Speedup) -> None:
    if openmp.runtime is None:
        return
    manners = Manners(openmp.runtime)
    os.register_at_fork(
        before=speedup.guarded(manners.before_fork),
        after_in_child=speedup.guarded(manners.after_fork),
    )

    def keep_affinity_after(owner: Any, name: str) -> None:
        speedup.replace(owner, name, manners.around(getattr(owner, name)), runs_user_code=True)

    keep_affinity_after(os, "sched_setaffinity")
    keep_affinity_after(torch, "set_num_threads")
    speedup.when_imported(
        "psutil", lambda psutil: keep_affinity_after(psutil.Process, "cpu_affinity")
    )
    speedup.applied(os.path.basename(os.environ[openmp.VARIABLE]))


class Manners:
    """Makes the runtime behave as GNU's does."""

    def __init__(self, runtime: ctypes.CDLL) -> None:
        self.runtime = runtime
        self.set_affinity = os.sched_setaffinity
        self.first_cpus = allowed_cpus()  # what the runtime gives each thread that it meets
        self.team_cpus = self.first_cpus
        self.at_fork = threading.local()

    def before_fork(self) -> None:
        self.at_fork.cpus = allowed_cpus()
        self.at_fork.threads = self.runtime.omp_get_max_threads()

    def after_fork(self) -> None:
        self.runtime.omp_set_num_threads(self.at_fork.threads)
        openmp.unregister(self.runtime)
        self.bind_team(self.at_fork.cpus)

    def around(self, stock: Callable[..., Any]) -> Callable[..., Any]:
        def call(*args: Any, **kwargs: Any) -> Any:
            result = stock(*args, **kwargs)
            self.bind_team(allowed_cpus())
            return result

        return call

    def bind_team(self, cpus: list[int]) -> None:
        """The runtime sets a thread's affinity once, on its first task; so this is that task."""
        if cpus != self.first_cpus or cpus != self.team_cpus:
            self.team_cpus = cpus
            task = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(lambda _: self.set_affinity(0, cpus))
            self.runtime.GOMP_parallel(task, None, 0, 0)
