"""Runs torch on an OpenMP runtime that keeps its threads, and yields when cores are shared.

## What it does

GNU OpenMP, which torch's Linux wheels ship, ends its spare threads whenever oneDNN or MKL asks
for a smaller team, and starts new ones for the next large team. Its idle threads also spin without
yielding, so two jobs on the same cores can slow each other a hundredfold. `run` loads Intel's
runtime (`pip install intel-openmp`) or the system's libomp just before torch. Idle threads
spin for a millisecond, yielding, and then sleep. Programs other than Python do not get the library.

Left alone, these runtimes forget the thread count in a forked child, widen an affinity that the
script set, pass `set_flush_denormal` on to running threads, and leave a file in /dev/shm for each
worker. All four are put right.

## When it applies

On Linux on x86-64, under `torchpace run`. Without a launcher, use the settings that
`torchpace run --print-env` prints. On Windows and macOS torch has such a runtime already.

## Falls back

Where neither runtime is installed or passes a trial on this machine, where you preload one or a
package has started one before `import torch`, and where `OMP_PROC_BIND` or the like binds threads.
A `KMP_BLOCKTIME` or `OMP_WAIT_POLICY` of your own is kept.
"""

import ctypes
import os
import threading

from torchpace.boot.patching import Order
from torchpace.machine import openmp
from torchpace.speedups.engine.fallback import Speedup, Unsupported
from torchpace.speedups.engine.registry import Exactness, register

_KERNELS = "torchpace.speedups.kernels.openmp_calls"


@register(
    "lasting-threads", Exactness.IDENTICAL, example=None, order=Order.RUNTIME, kernels=[_KERNELS]
)
def install(speedup: Speedup) -> None:
    if openmp.VARIABLE not in os.environ:
        return
    if openmp.runtime is None:
        raise Unsupported("the process has another OpenMP runtime, or binds its threads")
    library = os.environ[openmp.VARIABLE]
    compat = OpenMPCompat(openmp.runtime)
    os.register_at_fork(
        before=speedup.guarded(compat.before_fork),
        after_in_child=speedup.guarded(compat.after_fork),
    )
    compat.take_system_calls(library)
    speedup.applied(os.path.basename(library))


class OpenMPCompat:
    """Makes the runtime behave as GNU's does."""

    def __init__(self, runtime: ctypes.CDLL) -> None:
        self._runtime = runtime
        self._at_fork = threading.local()

    def take_system_calls(self, library: str) -> None:
        """It gives each thread that it meets the CPUs that the process had at first. With
        KMP_AFFINITY=disabled it does not, but then Intel's aborts in a forked child.
        """
        from torchpace.ops.linkage import linkage_table, redirect
        from torchpace.ops.loader import load_kernels

        kernels = load_kernels(_KERNELS)
        kernels.note_first_cpus()
        for name in ("syscall", "shm_open"):
            if slot := linkage_table(library).slot(name):
                redirect(slot, kernels.addresses[name])
        self._runtime.omp_get_max_threads()  # it reads the environment now, as GNU's has
        openmp.unregister()  # importing torch may have started it

    def before_fork(self) -> None:
        self._at_fork.threads = self._runtime.omp_get_max_threads()

    def after_fork(self) -> None:
        self._runtime.omp_set_num_threads(self._at_fork.threads)
