"""Finds what is left of a job on Linux, by the settings in each process's environment.

Run as a script, it waits beside the launcher, and ends the job if the launcher is killed: the
parent-death signal reaches only the first process, and not the ranks that it started.
"""

import contextlib
import os
import signal
import sys

# These remove the job's shared memory and semaphores once it is gone, and then exit.
CLEANERS = ("multiprocessing.resource_tracker", "torch_shm_manager")
_MOST_SWEEPS = 100


def processes_of(mark: str, spared: tuple[str, ...] = CLEANERS) -> list[int]:
    """`mark` is NAME=value."""
    found = []
    with contextlib.suppress(OSError):  # no /proc
        found = list(filter(str.isdigit, os.listdir("/proc")))
    return [int(pid) for pid in found if _has(pid, mark, spared)]


def signal_all(pids: list[int], number: int) -> None:
    for pid in pids:
        with contextlib.suppress(OSError):
            os.kill(pid, number)


def _has(pid: str, mark: str, spared: tuple[str, ...]) -> bool:
    try:
        with open(f"/proc/{pid}/environ", "rb") as file:
            if os.fsencode(mark) not in file.read().split(b"\0"):
                return False
        with open(f"/proc/{pid}/cmdline", "rb") as file:
            command = os.fsdecode(file.read())
    except OSError:
        return False
    return not any(cleaner in command for cleaner in spared)


if __name__ == "__main__" and not sys.stdin.read():  # the launcher says when it ends in order
    for _ in range(_MOST_SWEEPS):
        if not (left := processes_of(sys.argv[1])):
            break
        signal_all(left, signal.SIGKILL)
    signal_all(processes_of(sys.argv[1], spared=()), signal.SIGCONT)  # `tune` suspends cleaners too
    import shutil

    for scratch in sys.argv[2:]:
        shutil.rmtree(scratch, ignore_errors=True)
