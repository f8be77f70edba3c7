"""Counts thread births, even of threads that live for microseconds.

Linux keeps no count per process, but it hands out task ids in order. So the ids used between two
looks are an upper bound, and we count them only when this process is seen to have had a part.
"""

from __future__ import annotations

import _thread
import sys
import time
from pathlib import Path

from torchpace.machine.cores import read_setting

_NEWEST_IDS_TRIED = 32


class Births:
    def __init__(self) -> None:
        self.count: int | None = 0 if sys.platform == "linux" else None
        self._newest: int | None = None

    def look(self, threads_ended: bool) -> int | None:
        if self.count is None:
            return None
        loadavg = read_setting(Path("/proc/loadavg")).split()
        newest = int(loadavg[-1]) if loadavg else _id_of_a_new_thread()
        if newest is None:
            return self.count
        if self._newest is not None:
            used = range(self._newest + 1, newest + bool(loadavg))
            ours = sum(map(_is_our_thread, used[-_NEWEST_IDS_TRIED:]))
            self.count += len(used) if threads_ended or (ours and not loadavg) else ours
        self._newest = newest
        return self.count


def _id_of_a_new_thread() -> int | None:
    found: list[int] = []
    started = _thread.allocate_lock()
    started.acquire()

    def report() -> None:
        found.append(_thread.get_native_id())
        started.release()

    try:
        _thread.start_new_thread(report, ())
    except RuntimeError:  # the interpreter is exiting, or an enclave has no thread to spare
        return None
    started.acquire()
    return found[0]


def _is_our_thread(task_id: int) -> bool:
    """A thread's CPU clock can be read only from its own process."""
    try:
        time.clock_gettime(~task_id << 3 | 6)  # the kernel's MAKE_THREAD_CPUCLOCK
    except OSError:
        return False
    return True
