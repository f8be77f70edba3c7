"""`sweeper.py MARK FOLDER...` waits beside the launcher on Linux, and tidies up if that is killed.

It ends the processes that have MARK, a NAME=value, in their environment, since the parent-death
signal reaches only the first process of a trial. Then it removes the folders.
"""

import os
import sys

# These remove the job's shared memory and semaphores once it is gone, and then exit.
CLEANERS = ("multiprocessing.resource_tracker", "torch_shm_manager")
_MOST_SWEEPS = 100


def _signal_marked(mark: str) -> bool:
    """Whether any was killed. Cleaners are continued instead, as `tune` suspends them too."""
    import signal

    killed = False
    for pid in filter(str.isdigit, os.listdir("/proc")):
        try:
            if mark in _words(f"/proc/{pid}/environ"):
                command = " ".join(_words(f"/proc/{pid}/cmdline"))
                is_cleaner = any(cleaner in command for cleaner in CLEANERS)
                os.kill(int(pid), signal.SIGCONT if is_cleaner else signal.SIGKILL)
                killed = killed or not is_cleaner
        except OSError:  # it has ended, or is another user's
            continue
    return killed


def _words(path: str) -> list[str]:
    with open(path, "rb") as file:
        return os.fsdecode(file.read()).split("\0")


def _sweep(mark: str, *folders: str) -> None:
    import shutil

    for _ in range(_MOST_SWEEPS if mark else 0):
        if not _signal_marked(mark):
            break
    for folder in folders:
        shutil.rmtree(folder, ignore_errors=True)


if __name__ == "__main__":
    os.read(0, 1)  # returns when the launcher has gone; one that ends in order kills us first
    _sweep(*sys.argv[1:])
