"""A process's share of the machine: worked out by its parent, and handed over as it starts."""

import functools
import json
import multiprocessing
import os
import subprocess
import sys
import weakref
from collections.abc import Callable, Mapping
from multiprocessing.process import BaseProcess
from typing import Any, NamedTuple

from torchpace.machine.cores import allowed_cpus, within_quota
from torchpace.speedups.engine.fallback import Speedup, Unsupported
from torchpace.speedups.engine.log import SpeedupLog

VARIABLE = "TORCHPACE_SEAT"  # for `subprocess`; a `multiprocessing` child gets an attribute
_ATTRIBUTE = "_torchpace_seat"


class Seat(NamedTuple):
    job_cpus: list[int]  # what the job's first process may run on
    group_size: int = 1
    cores: int = 0  # its share of them; 0 in a process that shares with no other
    cpus: list[int] = []  # the ones that it could have to itself


def seat_in(environment: Mapping[str, str]) -> Seat | None:
    return Seat(*json.loads(environment[VARIABLE])) if VARIABLE in environment else None


def _inherited_seat() -> Seat:
    handed = getattr(multiprocessing.current_process(), _ATTRIBUTE, None)
    seat = Seat(*handed) if handed else seat_in(os.environ)
    os.environ.pop(VARIABLE, None)
    return seat or Seat(allowed_cpus())


_own = _inherited_seat()
_holders: dict[Any, weakref.WeakValueDictionary[int, Any]] = {}


def on_seated(speedup: Speedup, callback: Callable[[Seat], None]) -> None:
    """Call `callback` with this process's seat now, and in each child as its own work begins."""
    take = speedup.guarded(callback)

    def before_start(process: BaseProcess) -> None:
        if _ATTRIBUTE not in vars(process):
            # A plain tuple, since the child may not be able to import us.
            vars(process)[_ATTRIBUTE] = tuple(_seat_for(process, speedup))
        raise Unsupported

    def before_work(process: BaseProcess, *_: Any, **__: Any) -> None:
        global _own
        _own = Seat(*getattr(process, _ATTRIBUTE, _own))
        take(_own)
        raise Unsupported

    def start_python(process: Any, args: Any, *others: Any, **options: Any) -> None:
        environment = os.environ if options.get("env") is None else options["env"]
        if others or not _is_python(args) or VARIABLE in environment:
            raise Unsupported
        seat = speedup.guarded(_seat_for)(process, speedup)
        if seat is None or seat.group_size == 1:
            raise Unsupported
        stock_popen(
            process, args, **{**options, "env": {**environment, VARIABLE: json.dumps(seat)}}
        )

    stock_popen = subprocess.Popen.__init__
    speedup.replace(BaseProcess, "start", before_start)
    speedup.replace(BaseProcess, "_bootstrap", before_work)
    unreported = Speedup(speedup.name, SpeedupLog())  # to hand over is not yet to apply
    speedup.undo.enter_context(unreported.undo)
    unreported.replace(subprocess.Popen, "__init__", start_python, runs_user_code=True)
    take(_own)


def _is_python(args: Any) -> bool:
    if not isinstance(args, list | tuple) or not args or not isinstance(args[0], str | os.PathLike):
        return False
    return str(args[0]) == sys.executable or os.path.basename(args[0]).startswith("python")


def _seat_for(process: Any, speedup: Speedup) -> Seat:
    from torchpace.speedups.processes.groups import ALONE, Unknown, group_being_started

    try:
        group = group_being_started()
    except Unknown:
        speedup.fell_back("cannot tell how many processes a loop will start")
        group = ALONE
    if group.size <= 1:
        return Seat(_own.job_cpus, 1, _own.cores)
    cores, parts = _division(tuple(_own.job_cpus), group.size)
    seat = Seat(_own.job_cpus, group.size, max(1, (_own.cores or cores) // group.size))
    if _own.cores or cores < group.size or allowed_cpus() != _own.job_cpus:
        return seat
    holders = _holders.setdefault(group.origin, weakref.WeakValueDictionary())
    for index, cpus in enumerate(parts):
        if index not in holders or _has_ended(holders[index]):
            holders[index] = process
            return seat._replace(cpus=cpus)
    return seat


@functools.cache
def _division(cpus: tuple[int, ...], processes: int) -> tuple[int, list[list[int]]]:
    """How many cores there are to share, and the CPUs that each process could have."""
    from torchpace.machine.topology import divide, physical_cores

    cores = physical_cores(cpus)
    return within_quota(len(cores)), divide(cores, processes)


def _has_ended(process: Any) -> bool:
    if isinstance(process, BaseProcess):
        return process not in multiprocessing.active_children()
    return getattr(process, "returncode", 0) is not None
