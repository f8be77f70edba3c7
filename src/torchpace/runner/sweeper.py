"""Finds what is left of a job on Linux, by the settings in each process's environment.

Run as a script, it waits beside the launcher, and ends the job if the launcher is killed: the
parent-death signal reaches only the first process, and not the ranks that it started. However the
job ends, it then removes the shared memory that a killed process had no time to register.
"""

import contextlib
import os
import re
import signal
import sys
import time
from stat import S_ISREG

# These remove the job's shared memory and semaphores once it is gone, and then exit.
CLEANERS = ("multiprocessing.resource_tracker", "torch_shm_manager")
_MOST_SWEEPS = 100
_CLEANERS_WAIT_S = 2.0
_SEMAPHORE, _OPENMP = "sem.mp-", "__KMP_REGISTERED_LIB_"
# Whole names, as torch, Python and OpenMP make them: users keep files of their own there too.
_NAMES = re.compile(rf"torch_\d+_\d+_\d+|sem\.mp-\w{{8}}|{_OPENMP}\d+_\d+")
_COUNT_BYTES = 64  # where torch counts the users of a file that is shared by its name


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


def abandoned(since: float, folder: str = "/dev/shm") -> list[str]:
    """Files with such names that are new, and that nothing uses."""
    names = os.listdir(folder) if os.access(folder, os.R_OK) else []
    paths = (os.path.join(folder, n) for n in names if _NAMES.fullmatch(n))
    return [path for path in paths if _is_abandoned(path, since)]


def _is_abandoned(path: str, since: float) -> bool:
    import fcntl

    name = os.path.basename(path)
    try:
        status = os.lstat(path)
        if status.st_uid != os.geteuid() or status.st_ctime < since or not S_ISREG(status.st_mode):
            return False
        if name.startswith(_OPENMP):  # then come a pid and a user
            return not os.path.exists(f"/proc/{name.split('_')[-2]}")
        with open(path, "rb") as file:
            # Refused while any process has it open or mapped, even one in another container.
            fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_WRLCK)
            return name.startswith(_SEMAPHORE) or not any(file.read(_COUNT_BYTES))
    except OSError:
        return False


def _end_job(mark: str, scratch: list[str]) -> None:
    import shutil

    for _ in range(_MOST_SWEEPS):
        if not (left := processes_of(mark)):
            break
        signal_all(left, signal.SIGKILL)
    signal_all(processes_of(mark, spared=()), signal.SIGCONT)  # `tune` suspends cleaners too
    for folder in scratch:
        shutil.rmtree(folder, ignore_errors=True)


def _wait_and_sweep(mark: str, scratch: list[str]) -> None:
    signal.signal(signal.SIGIO, signal.SIG_IGN)  # sent when another opens a file that we lease
    began = time.time() - 0.1  # the job may have started before this interpreter had
    ended_in_order = bool(sys.stdin.read())
    if not ended_in_order:
        _end_job(mark, scratch)
    if not ended_in_order or abandoned(began):
        until = time.monotonic() + _CLEANERS_WAIT_S
        time.sleep(0.1)  # a dying process loses its environment before its files
        while processes_of(mark, spared=()) and time.monotonic() < until:
            time.sleep(0.02)
        for path in abandoned(began):
            with contextlib.suppress(OSError):
                os.unlink(path)


if __name__ == "__main__":
    _wait_and_sweep(sys.argv[1], sys.argv[2:])
