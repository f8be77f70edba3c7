"""Shares the cores that are really available among the processes that a script starts.

## What it does

Stock torch gives every process a thread for each core of the machine, so four workers on eight
cores run 32 threads, and a container limited to two cores may run 64. Here each process gets the
physical cores that affinity and the cgroup's quota allow, divided by the number of processes
started with it. NumPy's BLAS gets the same limit. Ranks that torchrun would leave with one thread
each get their share too, on a machine without GPUs.

The number of processes is read from the code that starts them, never from timing, so two runs get
the same thread counts.

## When it applies

To torchrun, `torch.multiprocessing.spawn`, `Pool` and `ProcessPoolExecutor`, and to a `Process` or
a Python `Popen` started in a `for` loop that does not wait for it. The parent must have imported
torch.

## Falls back

Where the script calls `torch.set_num_threads`, or `OMP_NUM_THREADS` or `MKL_NUM_THREADS` is set,
and for a loop whose length cannot be known at its first process, or which may wait for each.
"""

import os
import subprocess
import sys
from typing import Any

import torch

from torchpace.boot.patching import Order
from torchpace.machine.cores import allowed_cpus, available_cores
from torchpace.speedups.engine.fallback import Speedup, Unsupported
from torchpace.speedups.engine.registry import Exactness, register
from torchpace.speedups.processes.seats import Seat, on_seated, seat_in

_VARIABLES = ("OMP_NUM_THREADS", "MKL_NUM_THREADS")


@register("thread-budget", Exactness.ROUNDING, example=None, order=Order.RESOURCES)
def install(speedup: Speedup) -> None:
    script_chose = False

    def note_choice(*_: Any) -> None:
        nonlocal script_chose
        script_chose = True
        raise Unsupported

    def keep_to_share(seat: Seat) -> None:
        nonlocal script_chose
        cores = available_cores()
        if seat.group_size == 1 and not seat.cores and cores == len(allowed_cpus()):
            return
        if script_chose or _set_in_environment():
            raise Unsupported("" if _is_torchrun_rank() else "the script sets its own threads")
        share = min(cores, seat.cores or cores)
        if share < torch.get_num_threads():
            torch.set_num_threads(share)
            script_chose = False
            _limit_blas(share)
            speedup.applied(_describe(share, seat.group_size))

    speedup.replace(torch, "set_num_threads", note_choice)
    if not _set_in_environment():
        _raise_torchruns_default(speedup)
    on_seated(speedup, keep_to_share)


def _set_in_environment() -> bool:
    return any(os.environ.get(name) for name in _VARIABLES)


def _is_torchrun_rank() -> bool:
    return "TORCHELASTIC_RUN_ID" in os.environ


def _describe(threads: int, processes: int) -> str:
    count = f"{threads} thread{'s' * (threads > 1)}"
    return f"{count} in each of {processes} processes" if processes > 1 else count


def _limit_blas(threads: int) -> None:
    if "numpy" in sys.modules and "OPENBLAS_NUM_THREADS" not in os.environ:
        import threadpoolctl

        for library in threadpoolctl.ThreadpoolController().select(user_api="blas").lib_controllers:
            if library.num_threads > threads:
                library.set_num_threads(threads)


def _raise_torchruns_default(speedup: Speedup) -> None:
    """The user has not set OMP_NUM_THREADS, so if torchrun's ranks have it, it is torchrun's 1."""

    def before_popen(*_: Any, env: Any = None, **__: Any) -> None:
        seat = seat_in(env or {})
        if seat and seat.cores > 1 and _is_torchrun() and not torch.cuda.device_count():
            env["OMP_NUM_THREADS"] = str(seat.cores)
            speedup.applied(_describe(seat.cores, seat.group_size))
        raise Unsupported

    speedup.replace(subprocess.Popen, "__init__", before_popen)


def _is_torchrun() -> bool:
    main = getattr(sys.modules["__main__"].__spec__, "name", "")
    return main.startswith("torch.distributed.") or "torchrun" in os.path.basename(sys.argv[0])
