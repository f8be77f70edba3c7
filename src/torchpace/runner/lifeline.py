"""Ties the job's life to ours, so that killing us is the same as killing `python`."""

import contextlib
import ctypes
import signal
import subprocess
import sys
from collections.abc import Callable, Iterator
from typing import Any

from torchpace.runner import sweeper

_PR_SET_PDEATHSIG = 1
_PR_SET_CHILD_SUBREAPER = 36
_EXTENDED_LIMIT_INFORMATION = 9
_KILL_ON_JOB_CLOSE = 0x2000


def start_tied(
    argv: tuple[str, ...], adopts_orphans: bool = True, **options: Any
) -> tuple[subprocess.Popen[bytes], Callable[[], None]]:
    """The started process, and a function that frees what it deliberately left running."""
    if sys.platform == "linux":
        prctl = ctypes.CDLL(None).prctl
        if adopts_orphans:  # they then stay in our tree, where a stop finds them
            prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
        options["preexec_fn"] = lambda: prctl(_PR_SET_PDEATHSIG, signal.SIGKILL, 0, 0, 0)
    child = subprocess.Popen(argv, close_fds=False, **options)
    if sys.platform == "win32":
        kernel = ctypes.windll.kernel32
        job = kernel.CreateJobObjectW(None, None)

        def set_flags(flags: int) -> None:
            # JOBOBJECT_EXTENDED_LIMIT_INFORMATION: 144 bytes, with LimitFlags at byte 16.
            limits = (ctypes.c_uint32 * 36)(0, 0, 0, 0, flags)
            kernel.SetInformationJobObject(job, _EXTENDED_LIMIT_INFORMATION, limits, 144)

        set_flags(_KILL_ON_JOB_CLOSE)
        kernel.AssignProcessToJobObject(job, int(child._handle))
        return child, lambda: set_flags(0)
    return child, lambda: None


@contextlib.contextmanager
def swept_if_we_die(mark: str, *scratch: str) -> Iterator[None]:
    """The processes with `mark` in their environment, and then the `scratch` folders."""
    if sys.platform != "linux":
        yield
        return
    command = [sys.executable, "-IS", sweeper.__file__, mark, *scratch]
    quiet: dict[str, Any] = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    waiting = subprocess.Popen(command, stdin=subprocess.PIPE, start_new_session=True, **quiet)
    try:
        yield
    finally:
        waiting.communicate(b"in order")
