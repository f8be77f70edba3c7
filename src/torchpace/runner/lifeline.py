"""Ties the job's life to ours, so that killing us is the same as killing `python`."""

import contextlib
import ctypes
import os
import signal
import subprocess
import sys
from collections.abc import Iterable, Iterator
from typing import Any

_SWEEPER = os.path.join(os.path.dirname(__file__), "sweeper.py")
_PR_SET_PDEATHSIG = 1
_PR_SET_CHILD_SUBREAPER = 36
_EXTENDED_LIMIT_INFORMATION = 9
_SILENT_BREAKAWAY_OK, _KILL_ON_JOB_CLOSE = 0x1000, 0x2000


def start_tied(
    argv: tuple[str, ...],
    *,
    with_descendants: bool = True,
    signal_mask: Iterable[int] = (),
    **options: Any,
) -> subprocess.Popen[bytes]:
    """Starts a process that is killed if we are, on Linux and Windows. `options` are Popen's.

    `with_descendants` is for a job that we may have to stop: on Linux its orphans stay in our
    tree, where a stop finds them, and on Windows they end with us.
    """
    if sys.platform == "win32":
        child = subprocess.Popen(argv, close_fds=False, **options)
        kernel = ctypes.windll.kernel32
        job = kernel.CreateJobObjectW(None, None)
        flags = _KILL_ON_JOB_CLOSE | (0 if with_descendants else _SILENT_BREAKAWAY_OK)
        # JOBOBJECT_EXTENDED_LIMIT_INFORMATION: 144 bytes, with LimitFlags at byte 16.
        limits = (ctypes.c_uint32 * 36)(0, 0, 0, 0, flags)
        kernel.SetInformationJobObject(job, _EXTENDED_LIMIT_INFORMATION, limits, 144)
        kernel.AssignProcessToJobObject(job, int(child._handle))
        return child
    prctl = ctypes.CDLL(None).prctl if sys.platform == "linux" else None
    if prctl and with_descendants:
        prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)

    def prepare() -> None:
        if prctl:
            prctl(_PR_SET_PDEATHSIG, signal.SIGKILL, 0, 0, 0)
        if signal.getsignal(signal.SIGINT) != signal.SIG_IGN:
            signal.signal(signal.SIGINT, signal.SIG_DFL)  # or Ctrl-C would raise here
        signal.pthread_sigmask(signal.SIG_SETMASK, signal_mask)

    return subprocess.Popen(argv, close_fds=False, preexec_fn=prepare, **options)


@contextlib.contextmanager
def swept_if_we_die(mark: str, *scratch: str) -> Iterator[None]:
    """The processes with `mark`, if any, in their environment, and then the `scratch` folders."""
    if sys.platform != "linux":
        yield
        return
    command = [sys.executable, "-IS", _SWEEPER, mark, *scratch]
    quiet: dict[str, Any] = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    waiting = subprocess.Popen(command, stdin=subprocess.PIPE, start_new_session=True, **quiet)
    try:
        yield
    finally:
        waiting.kill()
        waiting.communicate()
